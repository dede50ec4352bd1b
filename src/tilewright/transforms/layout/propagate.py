"""Moves packs up and unpacks down, so that they meet and cancel.

before:  pack(relu(unpack(x) + bias))
after:   relu(x + pack(bias))
"""

from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Any

from tilewright.ir.builder import Builder, packed_shape
from tilewright.ir.clone import clone, used_symbols, used_values
from tilewright.ir.control import Assert
from tilewright.ir.core import Block, Module, Op, Value
from tilewright.ir.dims import Symbol, symbols_of
from tilewright.ir.rewrite import Remark, Rewrite, prune, rewrite
from tilewright.ir.scalar import Arith, Bind, Cast, Compare, Constant, DimValue
from tilewright.ir.tensor import Empty, Fill, Layout, Pack, Unpack
from tilewright.transforms.indexing import reshaped
from tilewright.transforms.layout import packing
from tilewright.transforms.layout.moves import Move, overwritten
from tilewright.transforms.layout.packing import (
    canonical,
    is_plain,
    padded_axes,
    plain,
    same_scalar,
)
from tilewright.transforms.layout.plan import (
    Control,
    When,
    bound_symbols,
    is_conversion,
    plan_layouts,
)

__all__ = ["Control", "When", "always", "no_worse", "propagate_layout"]


def always(_: Op) -> When:
    """The control that moves layouts wherever that is legal."""
    return When.ALWAYS


def no_worse(_: Op) -> When:
    """The control that moves layouts only where no more data is then packed or unpacked."""
    return When.NO_WORSE


def propagate_layout(
    module: Module, control: Control, remarks: list[Remark] | None = None
) -> Module:
    def propagate(block: Block) -> Block:
        if not any(isinstance(op, Pack | Unpack) for op in block.ops):
            return block
        if any(isinstance(op, Pack) and symbols_of(*op.layout.tiles) for op in block.ops):
            block = _sizes_first(block)
        return _Emitter().run(block, plan_layouts(block, control, remarks))

    def in_regions(b: Builder, op: Op) -> Rewrite:
        if op.isolated or not op.regions:
            return None
        regions: dict[str, Any] = {name: propagate(getattr(op, name)) for name in op.region_names}
        return b.append(replace(op, **regions))

    functions = rewrite(module, in_regions).functions
    return replace(module, functions=tuple(f.with_body(propagate(f.body)) for f in functions))


def _sizes_first(block: Block) -> Block:
    """The block, starting with the scalar ops that need no tensor op, so that packs can rise."""
    early, late = [], []
    pending: set[Value | Symbol] = set()
    for op in block.ops:
        scalar = isinstance(op, Constant | Arith | Cast | Compare | DimValue | Bind | Assert)
        if scalar and pending.isdisjoint((*op.operands, *used_symbols(op))):
            early.append(op)
        else:
            late.append(op)
            pending.update(op.results, bound_symbols(op))
    return replace(block, ops=(*early, *late))


@dataclass(frozen=True, slots=True)
class _Form:
    """One way in which the new program holds a tensor of the old."""

    value: Value
    layout: Layout
    padding: Value | None = None
    """What its partial tiles hold, if that is known."""


class _Emitter:
    """Rebuilds a block. Each conversion is made once, when an op first needs it."""

    def __init__(self) -> None:
        self.b = Builder()
        self.forms: dict[Value, list[_Form]] = defaultdict(list)

    def run(self, block: Block, moves: dict[Op, Move]) -> Block:
        for op in block.ops:
            self.b.origin = op.origin
            for result, form in zip(op.results, self.emit(op, moves.get(op)), strict=True):
                self.forms[result].append(form)
        return prune(self.b.finish(block.arguments, [self.get(v) for v in block.results]))

    def emit(self, op: Op, move: Move | None) -> list[_Form]:
        if move:
            unread = overwritten(op)
            operands = [
                self.b.empty(packed_shape(value.shape, layout), value.element)
                if position in unread
                else self.get(value, layout, move.padding.get(position))
                for position, (value, layout) in enumerate(
                    zip(op.operands, move.operands, strict=True)
                )
            ]
            return list(map(_Form, move.emit(self.b, operands), move.results))
        if isinstance(op, Pack) and is_conversion(op):
            results: tuple[Value, ...] = (self.get(op.operands[0], op.layout, *op.operands[1:]),)
        elif isinstance(op, Unpack) and is_conversion(op):
            return [_Form(self.get(op.operands[0]), op.layout)]
        else:
            values = {value: self.get(value) for value in used_values(op)}
            changed = any(old is not new for old, new in values.items())
            results = self.b.append(clone(op, values) if changed else op)
        return [_Form(result, plain(len(result.shape))) for result in results]

    def get(self, old: Value, layout: Layout | None = None, padding: Value | None = None) -> Value:
        """`old` in `layout`, with `padding` in its partial tiles if that is given."""
        layout = layout or plain(len(old.shape))
        if old not in self.forms:
            if is_plain(layout):
                return old
            self.forms[old].append(_Form(old, plain(len(old.shape))))
        scalar = self.get(padding) if padding and padded_axes(old.shape, layout) else None
        key = canonical(old.shape, layout)
        alike = [form for form in self.forms[old] if canonical(old.shape, form.layout) == key]
        fitting = [form for form in alike if scalar is None or same_scalar(form.padding, scalar)]
        for form in fitting:
            if form.layout == layout:
                return form.value
        b, made = self.b, self.forms[old][0]
        shape = packed_shape(old.shape, layout)
        if fitting and not isinstance(made.value.op, Fill | Empty):
            value = reshaped(b, fitting[0].value, shape)
        elif made in alike and scalar is not None:
            value = packing.repad(b, reshaped(b, made.value, shape), layout, old.shape, scalar)
        elif is_plain(layout):
            value = packing.unpack(b, made.value, made.layout, old.shape)
        else:
            value = packing.pack(b, self.get(old), layout, scalar)
        self.forms[old].append(_Form(value, layout, scalar))
        return value
