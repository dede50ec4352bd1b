"""`jit`, which stands in for `jax.jit` on the CPU."""

from importlib.util import find_spec

from tilewright.errors import UnsupportedError

if find_spec("jax") is None:
    raise UnsupportedError(
        "tilewright.jax needs JAX; install it with: pip install 'tilewright[jax]'"
    )

from tilewright.jax.function import FallbackWarning, Jitted, jit

__all__ = ["FallbackWarning", "Jitted", "jit"]
