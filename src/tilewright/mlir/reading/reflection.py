"""Reads the ops that have no upstream counterpart, from their dataclass fields."""

from collections.abc import Sequence
from functools import partial

from tilewright.ir.clone import attribute_names
from tilewright.ir.core import Op, Value
from tilewright.ir.kernel import Kernel
from tilewright.ir.signatures import expect
from tilewright.mlir.catalog import DIALECT, op_kinds
from tilewright.mlir.reading.generics import close, free_values, isolate
from tilewright.mlir.reading.reader import Reader, Rule
from tilewright.mlir.reading.types import annotated_types, convert_fields
from tilewright.mlir.syntax.tree import Operation


def _reflected(kind: type[Op], r: Reader, op: Operation, *operands: Value) -> Sequence[Value]:
    fields = convert_fields(r.program, kind, attribute_names(kind), op.attributes)
    expect(len(op.regions) == len(kind.region_names), f"needs {len(kind.region_names)} regions")
    for name, region in zip(kind.region_names, op.regions, strict=True):
        types = annotated_types(r, op, [a.type for a in region.arguments], f"{name}_shapes")
        arguments = [Value(type_) for type_ in types]
        fields[name] = r.block(arguments, partial(r.run, region, arguments))
        if kind.isolated:
            fields[name], captured = close(fields[name])
            expect(not captured, "its region uses a value from outside")
    types = annotated_types(r, op, [name.type for name in op.results])
    return r.b.append(kind(operands, tuple(types), origin=r.b.origin, **fields))


def read_kernel(r: Reader, op: Operation) -> Sequence[Value]:
    """An `scf.execute_region` whose captures are the kernel's operands."""
    attributes = {name.removeprefix(DIALECT): value for name, value in op.attributes.items()}
    fields = convert_fields(r.program, Kernel, attribute_names(Kernel), attributes)
    block = r.block((), lambda: r.run(op.regions[0]))
    operands, types = tuple(free_values(block)), tuple(v.type for v in block.results)
    return r.b.append(
        Kernel(operands, types, isolate(block, operands), origin=r.b.origin, **fields)
    )


def rules() -> dict[str, Rule]:
    return {name: partial(_reflected, kind) for name, kind in op_kinds().items()}
