"""A program for a front end. The peer runs each op as it is drawn, so every value is known.

A result that may round ends the program, since a comparison or a floor would magnify its error.
A size is a number, or if it is dynamic a tuple with a number for each run.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

import tilewright
from tests.fuzz.drafting import Sketch, is_float, need
from tests.fuzz.running import runnable_target, suspiciously

FLOATS = (*["float32"] * 6, "float64", "float16")
SIGNED = ("int8", "int16", "int32", "int32", "int64", "int64")
UNSIGNED = ("uint8", "uint8", "uint16", "uint32", "uint64")
INTEGERS = SIGNED + UNSIGNED
NUMBERS = FLOATS * 2 + INTEGERS
ALL = (*NUMBERS, "bool", "bool")
_SIZES = (0, *(1, 1, 1, 2, 2, 2, 3, 3, 3, 4, 4, 5, 5, 6, 7, 8, 9, 13, 17) * 2, 31, 67)
_MAX_ELEMENTS = 6000
_TOLERANCES = {"float64": 1e-6, "float32": 1e-4, "float16": 1e-2, "bfloat16": 6e-2}


class Accuracy(NamedTuple):
    """What an op needs of its operands to have one right answer, and how near it must come."""

    kinds: tuple[str, ...]
    exact: str
    """"always", "never", or "if whole": on whole numbers too small to round."""

    def admits(self, x):
        if "extreme" in self.kinds:
            return True
        finite = all(np.isfinite(array).all() for array in x.arrays)
        return x.is_multiple(0.25, 64) and (finite or "special" in self.kinds)


_FINITE = ("plain", "plain", "plain", "quarters")
EXACT = Accuracy((*_FINITE, "special", "extreme", "extreme"), "always")
ARITHMETIC = Accuracy(EXACT.kinds, "if whole")
FUNCTION = Accuracy(("quarters", "quarters", "extreme"), "never")
SUM = Accuracy((*_FINITE, "special"), "if whole")
MEAN = Accuracy(SUM.kinds, "never")
BLEND = Accuracy(_FINITE, "never")
"""Whether a NaN or an infinity spreads depends on how the formula is written."""
CHOICE = Accuracy(_FINITE, "always")
"""The specification does not say what becomes of NaN, or of values out of range."""


@dataclass(frozen=True, eq=False)
class Tensor:
    name: str
    arrays: tuple[np.ndarray, ...]
    """Its value in each run."""
    rounded: Accuracy | None = None

    @property
    def dtype(self):
        return self.arrays[0].dtype

    @property
    def rank(self):
        return self.arrays[0].ndim

    @property
    def shape(self):
        sizes = zip(*(array.shape for array in self.arrays), strict=True)
        return tuple(size[0] if len(set(size)) == 1 else size for size in sizes)

    @property
    def least(self):
        """The smallest that each size is in any run."""
        return tuple(int(np.min(size)) for size in self.shape)

    def holds(self, test):
        return all(np.all(test(array)) for array in self.arrays)

    def is_multiple(self, unit, limit):
        """Whether all its finite elements are multiples of `unit`, up to `limit`."""
        values = np.concatenate([array.ravel() for array in self.arrays]).astype(float)
        values = values[np.isfinite(values)]
        return bool(((np.abs(values) <= limit) & (values % unit == 0)).all())


class Node(NamedTuple):
    op: object
    operands: list[Tensor | None]
    results: list[Tensor]


class Graph(Sketch):
    """A subclass has `evaluate(op, arrays)`, which asks the peer, and may raise `DoesNotFit`."""

    def __init__(self, case):
        super().__init__(case)
        self.runs = self.rng.choice([1, 2])
        self.symbols = [(self.static_size(), self.static_size()) for _ in range(3 * self.runs - 3)]
        self.inputs, self.constants, self.nodes, self._count = [], [], [], 0

    def one_of(self, *choices):
        return self.rng.choice(choices)

    def static_size(self):
        return min(self.rng.choice(_SIZES), self.largest)

    def size(self):
        dynamic = self.symbols and self.chance(0.4)
        return self.rng.choice(self.symbols) if dynamic else self.static_size()

    def axis(self, x):
        """Half of them count from the end."""
        return self.rng.randrange(-x.rank, x.rank)

    def axes(self, x, least=0):
        return self.rng.sample(range(x.rank), self.rng.randint(least, x.rank))

    def in_each_run(self, shape):
        return [[n if isinstance(n, int) else n[run] for n in shape] for run in range(self.runs)]

    def tensor(self, dtypes=ALL, ranks=(0, 1, 1, 2, 2, 2, 3, 3, 4), accuracy=EXACT, empty=True):
        """An earlier tensor that fits, or a new one."""

        def fits(x):
            usable = not x.rounded and x.dtype.name in dtypes and x.rank in ranks
            return usable and (empty or 0 not in x.least) and accuracy.admits(x)

        if self.chance(0.85) and any(map(fits, self.items.values())):
            return self.pick(fits)
        shape = [self.size() for _ in range(self.rng.choice(ranks))]
        need(dtypes and (empty or all(np.min(size) for size in shape)))
        return self.operand(shape, self.rng.choice(dtypes), accuracy, constant=0.1)

    def operand(self, shape, dtype, accuracy=EXACT, constant=0.4):
        kind = self.rng.choice(accuracy.kinds)
        return self.drawn(shape, lambda sizes: self.data(sizes, dtype, kind), constant)

    def partner(self, x, accuracy=EXACT, dtype=None):
        """A tensor that broadcasts to `x`."""
        dtype = np.dtype(dtype or x.dtype)

        def fits(y):
            return (y.shape, y.dtype, y.rounded) == (x.shape, dtype, None) and accuracy.admits(y)

        if self.chance(0.3) and any(map(fits, self.items.values())):
            return self.pick(fits)
        shape = [size if self.chance(0.7) else 1 for size in x.shape]
        return self.operand(shape[self.one_of(0, self.rng.randint(0, x.rank)) :], dtype, accuracy)

    def between(self, low, high, shape, dtype="int64"):
        """Whole numbers from `low` up to, but without, `high`."""
        need(low < high)
        return self.drawn(shape, lambda n: self.numbers().integers(low, high, n).astype(dtype))

    def drawn(self, shape, draw, constant=0.4):
        shapes = self.in_each_run(shape)
        need(max(map(math.prod, shapes)) <= _MAX_ELEMENTS)
        if shapes[0] == shapes[-1] and self.chance(constant):
            return self.given(draw(shapes[0]))
        self.inputs.append(self._new([draw(sizes) for sizes in shapes]))
        return self.inputs[-1]

    def given(self, array, fed=False):
        """The same in every run: a constant, or an input if `fed`."""
        group = self.inputs if fed else self.constants
        group.append(self._new([array] * self.runs))
        return group[-1]

    def apply(self, op, operands, accuracy=EXACT):
        runs = [
            self.evaluate(op, [x and x.arrays[run] for x in operands]) for run in range(self.runs)
        ]
        results = []
        for arrays in zip(*runs, strict=True):
            need(max(x.size for x in arrays) <= _MAX_ELEMENTS and arrays[0].ndim == arrays[-1].ndim)
            tensors = [*filter(None, operands), Tensor("", arrays)]
            floats = [x for x in tensors if is_float(x.dtype)]
            exact = accuracy.exact == "always" or not is_float(arrays[0].dtype)
            if accuracy.exact == "if whole" and not exact:
                narrow = accuracy is SUM and arrays[0].itemsize == 2
                exact = not narrow and all(x.is_multiple(1, 256) for x in floats)
            results.append(self._new(arrays, None if exact else accuracy))
        self.nodes.append(Node(op, list(operands), results))
        return results

    def finish(self):
        """Choose the outputs, and drop what they do not need."""
        self.outputs = self.kept()
        needed, nodes = set(self.outputs), []
        for node in reversed(self.nodes):
            if needed.intersection(node.results):
                nodes.append(node)
                needed.update(node.operands)
        self.nodes = nodes[::-1]
        self.inputs = [x for x in self.inputs if x in needed]
        self.constants = [x for x in self.constants if x in needed]
        return self

    def compare(self, run):
        for index in range(self.runs):
            found = run([x.arrays[index] for x in self.inputs])
            for result, output in zip(found, self.outputs, strict=True):
                (op,) = (node.op for node in self.nodes if output in node.results)
                if difference := differs(result, output.arrays[index], output.rounded):
                    raise AssertionError(f"{self.title(op)} gives other {difference}")

    def compare_native(self, source, case):
        target = runnable_target(case)
        model = tilewright.compile(source, target=target, threads=case.threads, cache=False)
        with suspiciously(model, case) as run:
            self.compare(run)

    def describe_inputs(self):
        with np.printoptions(threshold=40, linewidth=400):
            return "\n".join(
                f"{x.name} {array.shape}: {array.ravel()}"
                for x in self.inputs
                for array in x.arrays
            )

    def _new(self, arrays, rounded=None):
        self._count += 1
        return Tensor(f"t{self._count}", tuple(map(np.asarray, arrays)), rounded)


def differs(found, expected, rounded):
    """How two arrays differ, if they do."""
    if (found.shape, found.dtype) != (expected.shape, expected.dtype):
        return f"types\n{found.dtype}{found.shape}, not {expected.dtype}{expected.shape}"
    if is_float(found.dtype):
        tolerance = _TOLERANCES[found.dtype.name] if rounded else 0
        found, expected = found.astype(float), expected.astype(float)
        pointwise = rounded in (ARITHMETIC, FUNCTION)
        scale = 0.1 if pointwise else np.abs(expected[np.isfinite(expected)]).max(initial=1)
        same = np.isclose(found, expected, tolerance, tolerance * scale, equal_nan=True)
    else:
        same = found == expected
    if same.all():
        return None
    first = np.argwhere(~same)[:1].tolist()
    return f"values\n{found[~same][:6]}, not {expected[~same][:6]}, from {first} in {found.shape}"
