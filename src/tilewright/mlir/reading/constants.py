"""Constants and globals. A splat becomes a fill, and a large tensor a parameter."""

import math

import numpy as np

from tilewright.ir.core import Value
from tilewright.ir.scalar import Constant
from tilewright.ir.signatures import expect
from tilewright.ir.tensor import Empty, Fill, Parameter
from tilewright.ir.types import Scalar, TensorType
from tilewright.mlir.printing.writer import unique
from tilewright.mlir.reading.literals import decode, element_type, is_elided, numbers, static_shape
from tilewright.mlir.reading.reader import Reader, Rule, Unsupported
from tilewright.mlir.reading.types import make_type, plain, result_type
from tilewright.mlir.syntax.tree import Attribute, Elements, Opaque, Operation

MAX_CONSTANT = 1024
MAX_PRINTED_SPLAT = 1 << 16
"""Up to this size, a splat that we printed reads back as the constant that it was."""


def constant(r: Reader, op: Operation, attribute: Attribute, name: str = "") -> Value:
    if isinstance(attribute, Opaque):
        raise Unsupported(f"a constant given as {attribute.name} is not supported")
    if not isinstance(attribute, Elements):
        element = element_type(op.results[0].type.element)
        return r.b.value(Constant, (), element, numbers([plain(attribute)], element).reshape(()))
    shape = static_shape(attribute.type)
    padding = op.attributes.get("tilewright.padding", [None])[0]
    type_ = make_type(r, attribute.type, shape, padding)
    if attribute in r.program.weights:
        return r.b.value(Parameter, (), type_, *r.program.weights[attribute])
    parser, printed = r.program.parser, op.attributes.get("tilewright.parameter")
    array = None if is_elided(parser, attribute) else decode(parser, attribute)
    if array is not None and not isinstance(type_, TensorType):
        return r.b.value(Constant, (), type_, array)
    assert isinstance(type_, TensorType)
    if array is not None and printed is None:
        small = math.prod(shape) <= MAX_CONSTANT
        if array.ndim == 0 and not (r.checked and math.prod(shape) <= MAX_PRINTED_SPLAT):
            return r.b.value(Fill, (r.b.constant(array, type_.element),), type_)
        if small or r.checked:
            return r.b.value(Constant, (), type_, np.broadcast_to(array, shape))
    name = printed or unique(name or attribute.resource or "constant", r.program.weight_names)
    expect(isinstance(name, str), "the name of a parameter must be a string")
    r.program.weights[attribute] = name, array
    return r.b.value(Parameter, (), type_, name, array)


def _constant(r: Reader, op: Operation) -> Value:
    if r.body is not None and op.results[0].type.kind == "tensor" and op.results[0] in r.values:
        # It was read before the body, which takes it as a table.
        return r.values[op.results[0]]
    expect("value" in op.attributes, "needs a value")
    return constant(r, op, op.attributes["value"])


def _poison(r: Reader, op: Operation) -> Value:
    type_ = result_type(r, op)
    value = r.b.constant(0, type_) if isinstance(type_, Scalar) else r.b.value(Empty, (), type_)
    r.poison.add(value)
    return value


def _load(r: Reader, op: Operation) -> Value:
    name = op.attributes["global"]
    expect(name in r.program.members, f"there is no global @{name}")
    attributes = r.program.members[name].attributes
    initial = attributes.get("initial_value", attributes.get("value"))
    if initial is None:
        raise Unsupported(f"the global @{name} has no initial value")
    return constant(r, op, initial, name)


RULES: dict[str, Rule] = {
    **dict.fromkeys(
        """arith.constant index.constant util.unfoldable_constant flow.tensor.constant
        flow.tensor.dynamic_constant""".split(),
        _constant,
    ),
    **dict.fromkeys(
        ("util.global.load", "ml_program.global_load", "ml_program.global_load_const"), _load
    ),
    "ub.poison": _poison,
}
