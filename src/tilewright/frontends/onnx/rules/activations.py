"""The activations that recurrent and fused ops name in an attribute."""

from collections.abc import Callable, Iterator
from typing import TypeAlias

from tilewright.errors import UnsupportedError
from tilewright.frontends.library import elementwise as math_ops
from tilewright.frontends.library.tensor import Tensor, where

Activation: TypeAlias = Callable[[Tensor], Tensor]

# Each function, with the defaults for the alpha and the beta that it takes.
_FUNCTIONS: dict[str, tuple[Callable[..., Tensor], tuple[float | None, ...]]] = {
    "relu": (math_ops.relu, ()),
    "tanh": (math_ops.tanh, ()),
    "sigmoid": (math_ops.sigmoid, ()),
    "affine": (lambda x, alpha, beta: x * alpha + beta, (1, 0)),
    "leakyrelu": (math_ops.leaky_relu, (0.01,)),
    "thresholdedrelu": (lambda x, alpha: where(x > alpha, x, 0), (1,)),
    "scaledtanh": (lambda x, alpha, beta: math_ops.tanh(x * beta) * alpha, (1, 1)),
    "hardsigmoid": (math_ops.hard_sigmoid, (0.2, 0.5)),
    "elu": (math_ops.elu, (1,)),
    "selu": (lambda x, alpha, gamma: math_ops.elu(x, alpha) * gamma, (1.6732632, 1.050701)),
    "softsign": (lambda x: x / (1 + abs(x)), ()),
    "softplus": (math_ops.softplus, ()),
    "clip": (math_ops.clip, (None, None)),
}


def activation(name: str, alphas: Iterator[float], betas: Iterator[float]) -> Activation:
    """It draws only the parameters that it takes."""
    if name.lower() not in _FUNCTIONS:
        raise UnsupportedError(f"the activation {name!r} is not supported")
    function, usual = _FUNCTIONS[name.lower()]
    arguments = [next(supply, x) for supply, x in zip((alphas, betas), usual, strict=False)]
    return lambda x: function(x, *arguments)
