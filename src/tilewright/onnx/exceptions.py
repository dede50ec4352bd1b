"""The exceptions that callers of ONNX Runtime catch. Each is also a `tilewright.Error`."""

from tilewright import errors


class Fail(errors.RunError):
    pass


class InvalidArgument(errors.InputError):
    pass


class MissingInput(InvalidArgument, ValueError):
    """ONNX Runtime raises a plain `ValueError` for this."""


class NoSuchFile(errors.ParseError):
    pass


class InvalidProtobuf(errors.ParseError):
    pass


class InvalidGraph(errors.ParseError):
    pass


class NotImplemented(errors.UnsupportedError):
    pass


class RuntimeException(errors.RunError):
    pass


class EngineError(errors.Error):
    pass


class EPFail(errors.Error):
    pass


class NoModel(errors.Error):
    pass


class ModelLoaded(errors.Error):
    pass


def translated(error: errors.Error) -> errors.Error:
    """The error as the exception that ONNX Runtime raises for its kind of cause."""
    kinds: dict[type[errors.Error], type[errors.Error]] = {
        errors.InputError: InvalidArgument,
        errors.ParseError: InvalidGraph,
        errors.UnsupportedError: NotImplemented,
        errors.RunError: Fail,
    }
    return kinds[type(error)](*error.args) if type(error) in kinds else error
