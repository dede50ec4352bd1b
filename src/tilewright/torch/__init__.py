"""The backend of `torch.compile(model, backend="tilewright")`, which finds it by entry point."""

import tilewright.frontends.torch  # noqa: F401  It says what to install if PyTorch is missing.
from tilewright.torch.compiler import FallbackWarning, backend

__all__ = ["FallbackWarning", "backend"]
