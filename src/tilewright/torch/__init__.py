"""The backend of `torch.compile(model, backend="tilewright")`, which finds it by entry point."""

from importlib.util import find_spec

from tilewright.errors import UnsupportedError

if find_spec("torch") is None:
    raise UnsupportedError(
        "tilewright.torch needs PyTorch; install it with: pip install 'tilewright[torch]'"
    )

from tilewright.torch.compiler import FallbackWarning, backend

__all__ = ["FallbackWarning", "backend"]
