"""A program under construction: its tensors so far, and where new operands come from.

Results are compared exactly. So floats hold whole numbers, NaN and infinities, and stay small
enough that no sum or product rounds, however it is regrouped.
"""

import math
from dataclasses import dataclass

from tests.fuzz.drafting import SMALL, Sketch, need
from tests.support.programs import parameter
from tilewright.ir import dims
from tilewright.ir.builder import Builder
from tilewright.ir.core import Value
from tilewright.ir.dims import Symbol
from tilewright.ir.maps import identity
from tilewright.ir.types import BF16, F16, F32, F64, I1, I8, I16, I32, I64, TensorType

ELEMENTS = (*[F32] * 12, F64, F16, BF16, I1, I8, I16, I32, I32, I64)
SIZES = (1, 1, 2, 2, 3, 3, 4, 4, 5, 6, 7, 8, 8, 9, 12, 13, 16, 17, 24, 31, 32, 33, 48, 64, 67, 128)
LONG_SIZES = (0, 0, 100, 257, 384, 1000, 1178, 4099)
MAX_ELEMENTS = 40_000
RUNS = 2
"""How many sets of sizes and inputs one compilation is tried on."""


def exact_limit(element):
    return {F16: 2**11, BF16: 2**8}.get(element, 2**24)


@dataclass(frozen=True, eq=False)
class Item:
    value: Value
    peak: float = SMALL
    """A bound on a float's finite elements, or infinity if they need not be whole numbers."""

    @property
    def shape(self):
        return self.value.shape

    @property
    def element(self):
        return self.value.element


class Draft(Sketch):
    def __init__(self, case):
        super().__init__(case)
        self.convolutions_round = "winograd" not in case.disabled
        self.b, self.inexact = Builder(), []
        self.arguments, self.inputs = [], [[] for _ in range(RUNS)]
        self.symbols = [Symbol(name) for name in "mn"[: self.rng.choice([0, 0, 1, 2])]]
        self.sizes = [{s: self.static_size() for s in self.symbols} for _ in range(RUNS)]
        for symbol in self.symbols:
            self.argument((symbol,), I8)

    def static_size(self):
        return min(self.rng.choice(LONG_SIZES if self.chance(0.08) else SIZES), self.largest)

    def size(self):
        dynamic = self.symbols and self.chance(0.3)
        return self.rng.choice(self.symbols) if dynamic else self.static_size()

    def most(self, *sizes):
        """The largest that a product of sizes is in any run, were none of them zero."""
        return max(math.prod(max(dims.evaluate(n, run), 1) for n in sizes) for run in self.sizes)

    def operand(self, shape, element):
        """A tensor of this type: an earlier one, an input, a weight, a constant or a fill."""
        type_ = TensorType(tuple(shape), element)
        need(self.most(*shape) <= MAX_ELEMENTS)
        draw, static = self.rng.random(), not dims.symbols_of(*shape)
        if self.chance(0.5) and any(item.value.type == type_ for item in self.items.values()):
            return self.pick(lambda item: item.value.type == type_)
        if draw < 0.05:
            return Item(self.b.fill(shape, self.scalar(element)))
        if draw < 0.45 and static:
            array = self.data(shape, element.dtype(), "plain")
            if array.size <= 1024 and self.chance(0.5):
                return Item(self.b.constant(array, type_))
            return Item(parameter(self.b, array, f"weight{len(self.b.ops)}"))
        if all(isinstance(size, int) or size in self.symbols for size in shape):
            return self.argument(shape, element)
        table = self.argument((31,), element)
        index = dims.total(d * self.rng.randint(1, 9) for d in identity(len(shape))) % 31
        return Item(self.b.compute(shape, [(table.value, (index,))], lambda _, x: x)[0], table.peak)

    def argument(self, shape, element):
        kind = self.rng.choice(["plain"] * 5 + ["special", "extreme"])
        self.arguments.append(Value(TensorType(tuple(shape), element)))
        for run, inputs in zip(self.sizes, self.inputs, strict=True):
            inputs.append(self.data([dims.evaluate(n, run) for n in shape], element.dtype(), kind))
        return Item(self.arguments[-1], math.inf if kind == "extreme" else SMALL)

    def scalar(self, element, builder=None):
        number = self.rng.randint(0, 1) if element is I1 else self.rng.randint(-SMALL, SMALL)
        return (builder or self.b).constant(number, element)

    def map(self, body, *values):
        """An elementwise op on tensors of one shape."""
        shape = values[0].shape
        return self.b.compute(shape, [(x, identity(len(shape))) for x in values], body)[0]

    def tamed(self, item, limit=SMALL):
        """The item, made of whole numbers up to `limit` if it is not already."""
        if not item.element.is_float or item.peak <= limit:
            return item
        need(limit >= SMALL)
        return Item(self.map(clamped if item.peak == math.inf else _wrapped, item.value))


def clamped(b, x):
    return b.arith("floor", b.arith("minimumf", b.arith("maximumf", x, -SMALL), SMALL))


def _wrapped(b, x):
    return b.arith("subf", x, b.arith("mulf", b.arith("floor", b.arith("divf", x, SMALL)), SMALL))
