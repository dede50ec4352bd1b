"""The array functions that kernels are written in, for PyTorch and for JAX."""

from types import SimpleNamespace
from typing import Any

_SHARED = """abs amax amin argmax argmin clip cos einsum exp log log1p maximum mean prod sin sqrt
    sum swapaxes tanh where""".split()


def _namespace(library: Any, **own: Any) -> SimpleNamespace:
    return SimpleNamespace(**{name: getattr(library, name) for name in _SHARED}, **own)


def for_torch() -> SimpleNamespace:
    import torch

    return _namespace(
        torch,
        dense=torch.Tensor.contiguous,
        erf=torch.erf,
        log_softmax=torch.log_softmax,
        relu=torch.relu,
        sigmoid=torch.sigmoid,
        softmax=torch.softmax,
        top_k=lambda x, k: tuple(torch.topk(x, k)),
    )


def for_jax() -> SimpleNamespace:
    import jax

    return _namespace(
        jax.numpy,
        dense=lambda x: x,
        erf=jax.lax.erf,
        log_softmax=jax.nn.log_softmax,
        relu=jax.nn.relu,
        sigmoid=jax.nn.sigmoid,
        softmax=jax.nn.softmax,
        top_k=lambda x, k: tuple(jax.lax.top_k(x, k)),
    )
