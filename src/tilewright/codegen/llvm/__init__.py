"""Translates loops over buffers and vectors to LLVM text, op by op."""

from tilewright.codegen.llvm import arith, calls, control, index, memory
from tilewright.codegen.llvm.writer import Unit
from tilewright.ir.core import Module
from tilewright.targets import Target

_RULES = {**arith.RULES, **index.RULES, **memory.RULES, **control.RULES, **calls.RULES}


def emit_llvm(module: Module, target: Target) -> str:
    unit = Unit({function.name: function for function in module.functions}, target, _RULES)
    for function in module.functions:
        if function.public:
            calls.write_function(unit, function)
    # Without the widths, LLVM splits 512-bit vectors in two on some CPUs.
    width = target.vector_bytes * 8
    footer = (
        "declare i32 @clock_gettime(i32, ptr)",
        f'attributes #0 = {{ noinline nounwind "tune-cpu"="{target.cpu}" '
        f'"min-legal-vector-width"="{width}" "prefer-vector-width"="{width}" }}',
        '!0 = !{!"branch_weights", i32 1, i32 2000}\n!1 = !{i32 1}\n',
    )
    return "\n\n".join((f'target triple = "{target.triple}"', *unit.definitions, *footer))
