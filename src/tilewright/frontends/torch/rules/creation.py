"""Ops that make tensors from numbers, or at random."""

from typing import Any

from tilewright.frontends.library import creation, random
from tilewright.frontends.library.dtypes import FLOAT32, FLOAT64, INT64, accumulator, is_float
from tilewright.frontends.library.tensor import Tensor, where
from tilewright.frontends.torch.call import Call, Rules
from tilewright.frontends.torch.rules.pointwise import pointwise

rule = Rules()


def _filled(call: Call, value: Any) -> Tensor:
    return creation.full(call.builder, call.shape, call.tensor(value, call.dtype), call.dtype)


rule("full full_like fill")(lambda call, _, value: _filled(call, value))
rule("scalar_tensor")(_filled)
rule("empty empty_like empty_strided empty_permuted")(lambda call, *_: _filled(call, 0))


@rule("arange")
def _arange(call: Call, *numbers: Any) -> Tensor:
    start, _, step = (0, *numbers, 1) if len(numbers) == 1 else (*numbers, 1)[:3]
    steps = creation.iota(call.builder, call.shape)
    wide = FLOAT64 if is_float(call.dtype) else INT64
    return pointwise(call, lambda i, a, b: a + i * b, steps, start, step, dtype=wide)


@rule("prims.iota")
def _iota(call: Call, _: object) -> Tensor:
    return _arange(call, call.keywords["start"], None, call.keywords["step"])


@rule("rand.default rand_like.default")
def _uniform(call: Call, _: object) -> Tensor:
    return random.uniform(call.builder, call.shape, call.dtype, call.seed())


@rule("randn.default randn_like.default")
def _normal(call: Call, _: object) -> Tensor:
    return random.normal(call.builder, call.shape, call.dtype, call.seed())


@rule("uniform.default")
def _uniform_between(call: Call, _: object, low: float, high: float) -> Tensor:
    return pointwise(call, lambda u, a, b: a + u * (b - a), _uniform(call, None), low, high)


@rule("normal_functional")
def _scaled_normal(call: Call, _: object, mean: float, deviation: float) -> Tensor:
    return pointwise(call, lambda n, a, b: a + n * b, _normal(call, None), mean, deviation)


@rule("bernoulli.default bernoulli.p")
def _bernoulli(call: Call, x: Tensor, chance: Any = None) -> Tensor:
    drawn = random.uniform(call.builder, call.shape, FLOAT32, call.seed())
    return drawn < call.tensor(x if chance is None else chance, FLOAT32)


@rule("native_dropout")
def _dropout(call: Call, x: Tensor, rate: float, train: bool | None) -> tuple[Tensor, Tensor]:
    rate = 0 if train is False else rate
    kept = random.uniform(call.builder, x.shape, FLOAT32, call.seed()) >= rate
    scale = call.tensor(0 if rate == 1 else 1 / (1 - rate), accumulator(x.dtype))
    return x.widened() * where(kept, scale, 0), kept
