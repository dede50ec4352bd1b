"""Runs a generic's body for many points at once. Each loop is one axis of every array."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from tilewright.ir.clone import count_uses
from tilewright.ir.core import Block, Value
from tilewright.ir.interpreter.frame import Run, Symbols, integers, value_of
from tilewright.ir.interpreter.scalars import arith, narrow, widened
from tilewright.ir.maps import LOOPS, Map, as_projection, loop_of, loops_in
from tilewright.ir.rewrite import prune
from tilewright.ir.scalar import Arith
from tilewright.ir.tensor import Generic
from tilewright.ir.types import Array

Box: TypeAlias = Sequence[range]
"""A range of each loop."""

_MAX_POINTS = 1 << 22
_COMBINERS = frozenset(
    "addf mulf maximumf minimumf maxnumf minnumf addi muli andi ori xori maxsi maxui minsi "
    "minui".split()
)


def run_generic(op: Generic, operands: Sequence[Array], symbols: Symbols, run: Run) -> list[Array]:
    whole = [range(extent) for extent in integers(op.extents, symbols)]
    results = [init.copy() for init in operands[op.input_count :]]
    if not all(whole):
        return results
    nest = _Nest(op, [*operands[: op.input_count], *results], symbols, run)
    # Points that differ in one of these loops write different elements.
    apart = set.intersection(*({loop_of(i) for i in m} for m in op.result_maps), set(op.parallel))
    serial = [loop for loop in range(len(whole)) if loop not in apart]
    uses = count_uses(op.body)
    accumulators = op.body.arguments[op.input_count :]
    if not serial or (not op.reductions and not any(uses[a] for a in accumulators)):
        nest.step(whole)
    elif loops_in(*itertools.chain(*op.result_maps)).isdisjoint(serial) and all(
        _accumulates(accumulator, result) and uses[accumulator] == uses[result] == 1
        for accumulator, result in zip(accumulators, op.body.results, strict=True)
    ):
        for position in range(len(results)):
            nest.reduce(position, whole, tuple(serial))
    else:
        box = list(whole)
        for point in itertools.product(*(whole[loop] for loop in serial)):
            for loop, index in zip(serial, point, strict=True):
                box[loop] = range(index, index + 1)
            nest.step(box)
    return results


def _accumulates(accumulator: Value, result: Value) -> bool:
    op = result.op
    return isinstance(op, Arith) and op.name in _COMBINERS and accumulator in op.operands


@dataclass(frozen=True)
class _Nest:
    op: Generic
    arrays: list[Array]
    """The inputs, and then the results, which are updated in place."""
    symbols: Symbols
    run: Run

    def step(self, box: Box) -> None:
        """Run the body once for all the points of `box`."""
        values = self._evaluate(self.op.body, box)
        for position, value in enumerate(values, self.op.input_count):
            self._write(position, box, value)

    def reduce(self, result: int, whole: Box, axes: tuple[int, ...]) -> None:
        """Regroup a reduction. Sums of floats are at least as accurate as in any one order."""
        body, position = self.op.body, self.op.input_count + result
        combiner, element = body.results[result].op, body.results[result].element
        assert isinstance(combiner, Arith)
        (term,) = (v for v in combiner.operands if v is not body.arguments[position])
        sums = combiner.name in ("addf", "addi") and element.bits >= 8
        if sums and isinstance(term.op, Arith) and term.op.name in ("mulf", "muli"):
            factors = prune(Block(body.arguments, body.ops, term.op.operands))
            parts: Iterator[Array] = iter([_contract(self._evaluate(factors, whole), whole, axes)])
            boxes = [whole]
        else:
            terms = prune(Block(body.arguments, body.ops, (term,)))
            boxes = list(_chunks(whole))
            parts = (_fold(combiner, self._evaluate(terms, box)[0], box, axes) for box in boxes)
        for box, part in zip(boxes, parts, strict=True):
            current = self._read(position, box)
            if combiner.name == "addf":
                total = narrow(widened(current) + part, element)
            else:
                total = arith(combiner.name, (current, narrow(part, element)), element)
            self._write(position, box, total)

    def _evaluate(self, block: Block, box: Box) -> list[Array]:
        arguments = [self._read(position, box) for position in range(len(self.arrays))]
        return self.run(block, arguments, self._bind(box))

    def _bind(self, box: Box) -> Symbols:
        grid = np.ix_(*(np.arange(r.start, r.stop) for r in box))
        return self.symbols | dict(zip(LOOPS, grid, strict=False))

    def _index(self, indices: Map, box: Box, array: Array) -> tuple[Any, ...]:
        symbols = self._bind(box)
        found = tuple(value_of(index, symbols) for index in indices)
        for index, size in zip(found, array.shape, strict=True):
            assert 0 <= np.min(index) <= np.max(index) < size, f"{indices} leaves {array.shape}"
        return found

    def _view(self, position: int, box: Box) -> Array | None:
        """The operand over `box` without a copy, if its map only picks loops."""
        array, loops = self.arrays[position], as_projection(self.op.maps[position] or ())
        if loops is None:
            return None
        assert all(box[d].stop <= n for d, n in zip(loops, array.shape, strict=True)), "too small"
        window: Any = (*(slice(box[loop].start, box[loop].stop) for loop in loops), ...)
        part: Array = array[window]
        spread = [slice(None) if loop in loops else None for loop in range(len(box))]
        return part.transpose(sorted(range(len(loops)), key=loops.__getitem__))[(*spread, ...)]

    def _read(self, position: int, box: Box) -> Array:
        array, indices = self.arrays[position], self.op.maps[position]
        if indices is None:
            return array
        view = self._view(position, box)
        if view is None:
            return np.asarray(array[self._index(indices, box, array)])
        return view if position < self.op.input_count else view.copy()

    def _write(self, position: int, box: Box, value: Array) -> None:
        array, view = self.arrays[position], self._view(position, box)
        if view is not None and np.broadcast_shapes(view.shape, value.shape) == view.shape:
            view[...] = value
        else:
            index = self._index(self.op.maps[position] or (), box, array)
            *spread, value = np.broadcast_arrays(*index, value)
            array[tuple(spread)] = value if spread else value.flat[-1]


def _chunks(box: Box) -> Iterator[Box]:
    if math.prod(map(len, box)) <= _MAX_POINTS:
        yield box
        return
    loop = max(range(len(box)), key=lambda d: len(box[d]))
    middle = len(box[loop]) // 2
    for half in box[loop][:middle], box[loop][middle:]:
        yield from _chunks([*box[:loop], half, *box[loop + 1 :]])


def _fold(combiner: Arith, terms: Array, box: Box, axes: tuple[int, ...]) -> Array:
    terms = np.broadcast_to(terms, [len(r) for r in box])
    if combiner.name in ("addf", "mulf"):
        reduce = np.sum if combiner.name == "addf" else np.prod
        return np.asarray(reduce(widened(terms), axes, np.float64, keepdims=True))
    for axis in axes:
        rows = np.moveaxis(terms, axis, 0)
        while len(rows) > 1:
            half = len(rows) // 2
            pairs = arith(combiner.name, (rows[:half], rows[-half:]), combiner.result.element)
            rows = np.concatenate([pairs, rows[half:-half]])
        terms = np.moveaxis(rows, 0, axis)
    return terms


def _contract(factors: Sequence[Array], box: Box, axes: tuple[int, ...]) -> Array:
    """The sum over `axes` of a product, as one batch of matrix products."""
    wide = np.int64 if factors[0].dtype.kind == "i" else np.float64
    left, right = (
        np.broadcast_to(
            x.astype(wide),
            np.broadcast_shapes(x.shape, [len(r) if d in axes else 1 for d, r in enumerate(box)]),
        )
        for x in factors
    )
    kept = [d for d in range(len(box)) if d not in axes]
    batch = [d for d in kept if left.shape[d] == right.shape[d]]
    rows = [d for d in kept if left.shape[d] > right.shape[d]]
    columns = [d for d in kept if left.shape[d] < right.shape[d]]
    sizes = np.broadcast_shapes(left.shape, right.shape)

    def matrices(x: Array, own: list[int], other: list[int]) -> Array:
        groups = [math.prod(sizes[d] for d in group) for group in (batch, own, axes)]
        return x.transpose([*batch, *own, *other, *axes]).reshape(groups)

    total = matrices(left, rows, columns) @ matrices(right, columns, rows).swapaxes(1, 2)
    order = [*batch, *rows, *columns, *axes]
    total = total.reshape([1 if d in axes else sizes[d] for d in order])
    return np.asarray(total.transpose(sorted(range(len(order)), key=order.__getitem__)))
