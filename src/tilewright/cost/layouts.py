"""Chooses how contractions store their operands.

The operand whose loop runs across the lanes is packed in panels as wide as a register tile. The
other is only ever broadcast, element by element, so packing it would not pay. Convolutions keep
their activations with channels last, which makes each of them a matmul over pixels.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tilewright.codegen.dots import has_vnni
from tilewright.codegen.stages import dot_width
from tilewright.cost.registers import register_tile
from tilewright.ir import dims
from tilewright.ir.core import Module, Value
from tilewright.ir.dims import Dim
from tilewright.ir.maps import LOOPS, Map, loop_of, loops_in
from tilewright.ir.scalar import Constant
from tilewright.ir.tensor import Generic, Layout, Parameter
from tilewright.targets import Target
from tilewright.transforms.contraction import Contraction, find_contraction
from tilewright.transforms.layout.materialize_encoding import Layouts
from tilewright.transforms.layout.packing import plain
from tilewright.transforms.narrow_weights import Storage
from tilewright.transforms.work import body_cost, estimate, reuses_operands, volume

PAD_FACTOR = 512
"""The widest panel that any register tile asks for."""
FAR = 4
"""An operand of this many second-level caches comes from afar, and so would its packed copy."""
STREAMED_ROWS = 128
"""Up to this many rows, such an operand is read once where it lies."""


@dataclass(frozen=True)
class LayoutPolicy:
    target: Target
    convolutional: bool
    """Whether the program has convolutions, so that its 1x1 ones should follow their layout."""
    single: bool
    """Whether it has just one contraction, which would bear the whole cost of a new layout."""
    widths: tuple[int, ...] = ()
    """How many vectors wide a panel may be, if not any number."""

    @staticmethod
    def of(module: Module, target: Target) -> "LayoutPolicy":
        ops = (op for function in module.functions for op in function.body.walk())
        found = [c for op in ops if isinstance(op, Generic) and (c := find_contraction(op))]
        return LayoutPolicy(target, any(c.windowed for c in found), len(found) == 1)

    def __call__(self, op: Generic) -> Layouts | None:
        contraction = find_contraction(op)
        assert contraction is not None
        maps = [indices or () for indices in op.maps]
        if loops_in(*maps[2]) != set(_plain_loops(maps[2])):
            return None  # The result is stored in tiles already.
        side = self._panel_side(op, contraction, maps)
        rows, columns = (contraction.m, contraction.n)[:: 1 if side else -1]
        layouts = [plain(len(indices)) for indices in maps]
        if not (contraction.multiply_add or reuses_operands(op)):
            return None
        channels_first = not contraction.batch and not loops_in(*maps[2][-1:]).isdisjoint(rows)
        spatial = contraction.windowed or (self.convolutional and channels_first)
        stored = [loop for loop in _plain_loops(maps[2]) if loop in columns]
        last = [loop for loop in stored if not self._narrow(op, [loop], 2)][-1:] or stored[-1:]
        if spatial and rows and (columns or (contraction.batch and not self.single)):
            others = [loop for loop in columns if loop not in last]
            groups = ([*rows, *others], contraction.batch, last, contraction.k)
            layouts[2] = _sorted_by(maps[2], groups)
            channels = volume(
                op.extents[k] for k in contraction.k if k in _plain_loops(maps[1 - side])
            )
            deep = channels >= 8 and not _sums_over_image(op, maps[1 - side])
            if deep or contraction.batch or dot_width(op) > 1:
                layouts[1 - side] = _sorted_by(maps[1 - side], groups)
        elif not columns:
            return None
        elif len(contraction.k) > 1 and _is_contracted(op.inputs[1 - side]):
            # Its producer can write the reduction's axes side by side for free.
            layouts[1 - side] = _sorted_by(maps[1 - side], (contraction.batch, rows, contraction.k))
        # The panels follow the other operand along the reduction.
        walk = [k for a in layouts[1 - side].order for k in sorted(loops_in(maps[1 - side][a]))]
        depth = [(k,) for k in walk if k in contraction.k]
        if not columns or (
            contraction.windowed and contraction.batch and self._narrow(op, columns, 1)
        ):
            layouts[side] = _sorted_by(maps[side], (*depth, contraction.batch, columns))
            return Layouts(*layouts)
        short = self._narrow(op, last, 2) and not self._narrow(op, columns, 1)
        if short and reuses_operands(op) and dot_width(op) == 1:
            # Short loops, such as a window's height and width, fill the lanes together.
            layouts[side] = _sorted_by(maps[side], (contraction.batch, *depth, *zip(stored)))
            return Layouts(*layouts)
        outer = _sorted_by(maps[side], (contraction.batch, columns, *depth))
        if panels := self._panels(op, side, rows, last[0], outer):
            layouts[side] = panels
            _interleave(op, maps, side, [k for (k,) in depth], layouts)
        return Layouts(*layouts)

    def storage(self, op: Generic) -> Storage | None:
        """The same for weights that are widened inside the contraction."""
        # At these widths 4-bit fields fill a word, and the scales fit the registers.
        layouts = replace(self, widths=(1, 2, 4) if self.target.registers > 16 else (1, 2))(op)
        return Storage(layouts, self.target.lanes(op.result.element)) if layouts else None

    def _panel_side(self, op: Generic, contraction: Contraction, maps: Sequence[Map]) -> int:
        """Which input gives the vectors: 0 for the left, 1 for the right."""
        if contraction.windowed:
            return int(all(len(loops_in(index)) <= 1 for index in maps[1]))
        if not contraction.m or not contraction.n:
            return int(bool(contraction.n))
        fixed = [is_weight(value) for value in op.inputs]
        if self.convolutional and fixed[0] != fixed[1]:
            return int(fixed[1])
        if self.convolutional and (len(contraction.m) > 1) != (len(contraction.n) > 1):
            return int(len(contraction.m) > 1)
        free = [loop for loop in _plain_loops(maps[2]) if loop not in contraction.batch]
        return int(not free or free[-1] in contraction.n)

    def _narrow(self, op: Generic, loops: Sequence[int], share: int) -> bool:
        lanes = self.target.lanes(op.result.element)
        return volume(op.extents[loop] for loop in loops) * share < lanes

    def _panels(
        self, op: Generic, side: int, rows: Sequence[int], column: int, outer: Layout
    ) -> Layout | None:
        value, indices = op.inputs[side], op.maps[side] or ()
        axes = [axis for axis, index in enumerate(indices) if loop_of(index) == column]
        if len(axes) != 1 or self._narrow(op, [column], 2):
            return None
        lanes = self.target.lanes(op.result.element)
        height = dims.product(op.extents[loop] for loop in rows)
        vectors = dims.ceildiv(op.extents[column], lanes)
        _, width = register_tile(height, vectors, self.target, spare_registers(op, self.target))
        width = max((allowed for allowed in self.widths if allowed <= width), default=width)
        if is_weight(value) or self._pays_to_pack(op, side, column, height, width):
            return Layout((axes[0],), (width * lanes,), outer.order)
        return None

    def _pays_to_pack(self, op: Generic, side: int, column: int, height: Dim, width: int) -> bool:
        """Whether to pack an operand on every call, for `height` rows and tiles `width` wide."""
        value, indices, l2 = op.inputs[side], op.maps[side] or (), self.target.l2
        if loop_of(indices[-1]) != column or dot_width(op) > 1:
            return estimate(height) >= 12
        if _follows_contraction(value):
            return False  # A kernel between the two would cost what the panels save.
        depth = dims.product(op.extents[k] for k in op.reductions)
        small = dims.at_most(depth * value.shape[-1] * value.element.bytes, l2 // 16)
        vectors = dims.ceildiv(op.extents[column], self.target.lanes(op.result.element))
        dense = estimate(vectors) <= width and loops_in(*indices[-2:-1]) <= op.reductions
        far = dims.at_most(FAR * l2 + 1, depth * op.extents[column] * value.element.bytes)
        streamed = far and len(op.reductions) == 1 and dims.at_most(height, STREAMED_ROWS)
        return estimate(height) >= 32 and not (small or dense or streamed)


def _interleave(
    op: Generic, maps: Sequence[Map], side: int, depth: Sequence[int], layouts: list[Layout]
) -> None:
    """For dot instructions, keep a word's worth of the reduction together in both inputs."""
    word = dot_width(op)
    shared = [k for k in depth if all(k in _plain_loops(indices) for indices in maps[:2])]
    if word == 1 or not shared:
        return
    for position in (side, 1 - side):
        layout, axis = layouts[position], maps[position].index(LOOPS[shared[-1]])
        in_place = (
            position != side and layout.order[-1] == axis and op.extents[shared[-1]] % word == 0
        )
        if not in_place:
            layouts[position] = Layout((*layout.axes, axis), (*layout.tiles, word), layout.order)


def spare_registers(op: Generic, target: Target) -> int:
    """A multiply-add needs only the broadcast. Any other body has temporaries too."""
    contraction = find_contraction(op)
    if (word := dot_width(op)) > 1:
        assert contraction is not None
        single = word == 2 or contraction.unsigned[0] != contraction.unsigned[1]
        return 1 if single and has_vnni(target) else 2 if word == 2 else 6
    fused = contraction and contraction.multiply_add and op.result.element.is_float
    # With more registers, LLVM starts more of the rows early.
    return 1 if fused else max(min(1 + body_cost(op.body), 6), 8 * (target.registers > 16))


def is_weight(value: Value, depth: int = 10) -> bool:
    """Whether `value` comes from parameters alone, so that packing it is done once."""
    op = value.op
    if op is None or isinstance(op, Parameter | Constant):
        return op is not None
    return depth > 0 and not op.has_effects and all(is_weight(v, depth - 1) for v in op.operands)


def _sums_over_image(op: Generic, indices: Map) -> bool:
    """Whether a convolution is the gradient of its weights, on an image with channels last."""
    sliding = loops_in(*(index for index in indices if loop_of(index) is None))
    summed, kept = (
        volume(op.extents[loop] for loop in part)
        for part in (sliding & op.reductions, sliding - op.reductions)
    )
    return loop_of(indices[-1]) in op.parallel and summed > kept


def _is_contracted(value: Value) -> bool:
    return isinstance(value.op, Generic) and reuses_operands(value.op)


def _follows_contraction(value: Value, depth: int = 6) -> bool:
    """Whether `value` is a contraction's result, or comes from one element by element."""
    op = value.op
    if not isinstance(op, Generic) or op.reductions:
        return _is_contracted(value)
    alike = (x for x in op.inputs if x.shape == value.shape)
    return depth > 0 and any(_follows_contraction(x, depth - 1) for x in alike)


def _plain_loops(indices: Map) -> list[int]:
    return [loop for loop in map(loop_of, indices) if loop is not None]


def _sorted_by(indices: Map, groups: Sequence[Sequence[int]]) -> Layout:
    """The transpose that orders axes by the first of `groups` that holds one of their loops."""

    def rank(axis: int) -> int:
        loops = loops_in(indices[axis])
        return next((n for n, group in enumerate(groups) if not loops.isdisjoint(group)), -1)

    return Layout((), (), tuple(sorted(range(len(indices)), key=rank)))
