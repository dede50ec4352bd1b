"""Every refusal that a user can meet. Any other exception is a bug in the compiler."""


class Error(Exception):
    """Tilewright refused a model, an input or a file. The message names the cause."""


class ParseError(Error):
    """A source file is missing, damaged or not well formed."""


class UnsupportedError(Error):
    """A valid program uses something that Tilewright cannot compile."""


class InputError(Error):
    """An input or an option does not fit the model."""


class ArtifactError(Error):
    """A compiled model cannot be read or written, or cannot run on this CPU."""


class RunError(Error):
    """A check failed while the model ran, or memory ran out."""
