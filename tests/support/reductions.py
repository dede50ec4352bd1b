"""Reduction bodies, spelled as the exporters spell them, and programs that use them."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from tests.support.programs import build_module, tensor
from tilewright.ir import dims
from tilewright.ir.builder import build_block
from tilewright.ir.maps import LOOPS, identity, projection
from tilewright.ir.tensor import TopK
from tilewright.ir.types import F32, I1, I8, I32, I64


@dataclass(frozen=True)
class Reduction:
    step: Any
    """Takes a builder, the element, its position as an `i64`, and the accumulators."""
    element: Any = F32
    accumulators: Any = None
    special: tuple = ()
    """Values to draw besides small integers."""


def plain(name, element=F32, special=()):
    return Reduction(lambda b, x, _, acc: b.arith(name, acc, x), element, special=special)


def either(b, *conditions):
    return (
        conditions[0]
        if len(conditions) == 1
        else b.arith("ori", conditions[0], either(b, *conditions[1:]))
    )


def arg(take, element=F32):
    def step(b, x, i, best, at):
        taken = take(b, x, i, best, at)
        return b.select(taken, x, best), b.select(taken, i, at)

    special = ODD if element.is_float else (-128, 127)
    return Reduction(step, element, (element, I64), special)


def first_nan(b, x, best):
    return b.arith("andi", b.compare("uno", x, x), b.compare("ord", best, best))


def jax_argmax(b, x, i, best, at):
    keeps = either(b, b.compare("ogt", best, x), b.compare("une", best, best))
    ties = b.arith("andi", b.compare("oeq", best, x), b.compare("slt", at, i))
    return b.select(keeps, best, x), b.select(either(b, keeps, ties), at, i)


def torch_arg(name, predicate):
    def step(b, x, i, best, at):
        return b.arith(name, x, best), b.select(b.compare(predicate, x, best), i, at)

    return Reduction(step, F32, (F32, I64), ODD)


def moments(b, x, _, total, squares):
    return b.arith("addf", total, x), b.arith("fma", x, x, squares)


def masked_sum(b, x, i, acc):
    return b.select(b.compare("slt", i, 5), b.arith("addf", x, acc), acc)


ODD = (math.nan, math.inf, -math.inf, -math.inf)
REGROUPABLE = {
    "sum": plain("addf"),
    "product": plain("muli", I32),
    "maximum": plain("maximumf", special=ODD),
    "minnum": plain("minnumf", special=ODD),
    "maxsi": plain("maxsi", I8, (-128,)),
    "minui": plain("minui", I8, (-1,)),
    "xor": plain("xori", I32),
    "all": plain("andi", I1),
    "any": plain("ori", I1),
    "sum of exp": Reduction(lambda b, x, _, acc: b.arith("addf", b.arith("exp", x), acc)),
    "sum of indices": Reduction(lambda b, x, i, acc: b.arith("addi", acc, i), F32, (I64,)),
    "masked sum": Reduction(masked_sum),
    "moments": Reduction(moments, F32, (F32, F32)),
    "select max": Reduction(
        lambda b, x, _, acc: b.select(b.compare("ogt", x, acc), x, acc), special=ODD
    ),
    "select min": Reduction(lambda b, x, _, acc: b.select(b.compare("ult", acc, x), acc, x), I8),
    "first argmax": arg(lambda b, x, i, best, at: b.compare("ogt", x, best)),
    "last argmin": arg(lambda b, x, i, best, at: b.compare("ole", x, best)),
    "integer argmax": arg(lambda b, x, i, best, at: b.compare("sgt", x, best), I8),
    "unsigned last argmax": arg(lambda b, x, i, best, at: b.compare("uge", x, best), I8),
    "argmax of first nan": arg(
        lambda b, x, i, best, at: either(b, b.compare("ogt", x, best), first_nan(b, x, best))
    ),
    "argmax of last nan": arg(
        lambda b, x, i, best, at: either(b, b.compare("oge", x, best), b.compare("uno", x, x))
    ),
    "argmax without nan": arg(
        lambda b, x, i, best, at: either(b, b.compare("ogt", x, best), first_nan(b, best, x))
    ),
    "jax argmax": Reduction(jax_argmax, F32, (F32, I64), ODD),
}
STOPS_AT_NAN = {
    "torch argmax": torch_arg("maximumf", "ogt"),
    "torch last argmin": torch_arg("minimumf", "ole"),
}
SEQUENTIAL = {
    "difference": plain("subf"),
    "horner": Reduction(lambda b, x, _, acc: b.arith("addf", b.arith("mulf", acc, 0.5), x)),
    "doubling": Reduction(lambda b, x, _, acc: b.arith("addf", b.arith("addf", acc, x), acc)),
    "last": Reduction(lambda b, x, _, acc: x),
    "forgetful max": Reduction(lambda b, x, _, acc: b.select(b.compare("ogt", acc, x), acc, x)),
}


def reduction_module(kind, shape, axes):
    """Reduces `axes` of the first input. The other inputs are the initial values."""
    kept = [axis for axis in range(len(shape)) if axis not in axes]
    position = 0
    for axis in sorted(axes):
        position = position * shape[axis] + LOOPS[axis]

    def step(b, x, *accumulators):
        return kind.step(b, x, b.convert(b.dim(position), I64), *accumulators)

    def main(b, x, *inits):
        results = [(init, projection(kept)) for init in inits]
        return b.generic([(x, identity(len(shape)))], results, step)

    sizes = [shape[axis] for axis in kept]
    inits = [tensor(*sizes, element=e) for e in kind.accumulators or (kind.element,)]
    return build_module([tensor(*shape, element=kind.element), *inits], main)


def tied_inputs(kind, module, rng, sizes):
    """Inputs with many ties. Some hold no special value, some a few and some nothing else."""
    arrays = []
    share = rng.choice([0, 0.15, 1])
    special = rng.choice(kind.special, 2) if kind.special else None
    for argument in module["main"].body.arguments:
        shape = [dims.evaluate(size, sizes) for size in argument.shape]
        array = rng.integers(-2, 3, shape).astype(np.float64)
        if special is not None and argument.element is kind.element:
            array = np.where(rng.random(shape) < share, rng.choice(special, shape), array)
        arrays.append(np.asarray(array).astype(argument.element.dtype()))
    return arrays


def draw_shape(rng, rank, choices=(0, 1, 2, 3, 5, 7, 8, 13, 16)):
    """A shape with some dynamic axes, and the sizes that those have."""
    sizes = {}
    shape = [int(size) for size in rng.choice(choices, rank)]
    for axis in np.flatnonzero(rng.random(rank) < 0.3):
        symbol = dims.Symbol(f"n{axis}")
        sizes[symbol], shape[axis] = shape[axis], symbol
    return shape, sizes


def draw_reduction(kind, rng):
    rank = int(rng.integers(1, 4))
    shape, sizes = draw_shape(rng, rank, (0, 1, 2, 3, 5, 7, 8) if rank > 1 else (1, 3, 16, 37))
    axes = rng.permutation(rank)[: rng.integers(1, rank + 1)].tolist()
    if kind.accumulators and kind.accumulators[-1] is I64 and len(axes) > 1:
        # The position is then linear in the loops only if the inner sizes are known.
        shape = [dims.evaluate(size, sizes) for size in shape]
    module = reduction_module(kind, shape, axes)
    return module, tied_inputs(kind, module, rng, sizes)


def topk_module(shape, axis, k, given=False, element=F32, predicate="ogt"):
    def main(b, *operands):
        sizes = [k if at == axis else size for at, size in enumerate(shape)]
        body = build_block([element] * 2, lambda b, x, y: b.compare(predicate, x, y))
        types = [tensor(*sizes, element=e) for e in (element, I32)]
        return b.emit(TopK, operands, types, axis, body)

    return build_module([tensor(*shape, element=e) for e in (element, I32)[: 1 + given]], main)
