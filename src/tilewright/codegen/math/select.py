"""Rewrites a few ops of a large module, without copying the functions that have none."""

from collections.abc import Callable
from dataclasses import replace

from tilewright.ir.builder import Builder
from tilewright.ir.core import Function, Module, Op, Value
from tilewright.ir.rewrite import rewrite_block


def rewrite_selected(
    module: Module, is_selected: Callable[[Op], bool], expand: Callable[[Builder, Op], Value]
) -> Module:
    def visit(function: Function) -> Function:
        if not any(map(is_selected, function.body.walk())):
            return function
        return function.with_body(
            rewrite_block(function.body, lambda b, op: [expand(b, op)] if is_selected(op) else None)
        )

    return replace(module, functions=tuple(map(visit, module.functions)))
