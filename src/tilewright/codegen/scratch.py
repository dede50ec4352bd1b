"""Puts a workgroup's buffers on the stack, or in its worker's part of the arena."""

from dataclasses import replace

from tilewright.ir import dims
from tilewright.ir.builder import Builder
from tilewright.ir.core import Module, Op
from tilewright.ir.memory import WORKERS, Alloc, Forall, View
from tilewright.ir.rewrite import Rewrite, Rewriter, rewrite, rewrite_block
from tilewright.targets import CACHE_LINE

STACK_LIMIT = 4096
"""The most bytes that one buffer takes from a thread's stack."""


def place_scratch(module: Module) -> Module:
    def rule(outer: Rewriter, op: Op) -> Rewrite:
        if not isinstance(op, Forall):
            return None

        def place(b: Builder, alloc: Op) -> Rewrite:
            if not isinstance(alloc, Alloc) or alloc.space != "arena":
                return None
            width = alloc.result.element.bytes
            if isinstance(alloc.size, int) and alloc.size * width <= STACK_LIMIT:
                return b.append(replace(alloc, space="stack"))
            share = dims.round_up(alloc.size, CACHE_LINE // width)
            whole = outer.append(replace(alloc, size=share * WORKERS))
            return b.emit(View, whole, alloc.types, share * op.worker)

        body = rewrite_block(op.body, place)
        return outer.append(replace(op, body=body))

    return rewrite(module, rule)
