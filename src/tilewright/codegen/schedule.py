"""Gives each kernel a schedule. Which one is the control function's business."""

from collections.abc import Callable, Hashable
from dataclasses import replace

from tilewright.codegen.stages import Nests, find_nests
from tilewright.ir.core import Module, Op
from tilewright.ir.fingerprint import fingerprint
from tilewright.ir.kernel import Kernel, Schedule
from tilewright.ir.rewrite import Rewrite, Rewriter, rewrite


def schedule(module: Module, control: Callable[[Nests], Schedule]) -> Module:
    chosen: dict[Hashable, Schedule] = {}

    def rule(b: Rewriter, op: Op) -> Rewrite:
        if not isinstance(op, Kernel) or op.schedule is not None:
            return None
        key = fingerprint(op)
        if key not in chosen:
            chosen[key] = control(find_nests(op))
        return b.append(replace(op, schedule=chosen[key]))

    return rewrite(module, rule)
