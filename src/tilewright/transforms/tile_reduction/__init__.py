"""Turns a reduction into loops over tiles, with one horizontal step after them.

`loops` holds the rewrite. It applies to a generic on tensors, whose sizes a control function gives,
and to the reduction in a kernel's register tile, whose sizes are in the kernel's schedule.
"""

from tilewright.ir.control import For
from tilewright.ir.core import Module, Op
from tilewright.ir.nest import Tile
from tilewright.ir.rewrite import Remark, Rewrite, Rewriter, rewrite
from tilewright.ir.tensor import Generic
from tilewright.transforms.tile_reduction.registers import tile_in_registers
from tilewright.transforms.tile_reduction.tensors import Control, Tiles, fixed_tiles, tile_generic

__all__ = ["Control", "Tiles", "fixed_tiles", "tile_reduction"]


def tile_reduction(
    module: Module, control: Control | None = None, remarks: list[Remark] | None = None
) -> Module:
    ops = (op for f in module.functions for op in f.body.walk()) if control else ()
    carried = {argument for op in ops if isinstance(op, For) for argument in op.body.arguments}

    def rule(b: Rewriter, op: Op) -> Rewrite:
        if isinstance(op, Tile):
            return tile_in_registers(b, op)
        if isinstance(op, Generic) and op.reductions and control and (tiles := control(op)):
            return tile_generic(b, op, tiles, carried)
        return None

    return rewrite(module, rule, remarks)
