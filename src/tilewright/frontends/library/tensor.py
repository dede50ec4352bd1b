"""`Tensor`, a value with its sign and operators, and the elementwise ops that it is built on.

A `Tensor` may also hold a scalar, as the arguments of a body do. The same operators then emit
scalar ops, so one Python function serves both as a composite op and as the body of a generic.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from tilewright.errors import ParseError
from tilewright.frontends.library import dtypes
from tilewright.frontends.library.dtypes import BOOL, INT64, DType
from tilewright.frontends.library.sizes import broadcast_shapes, may_stretch, require_equal
from tilewright.ir import dims
from tilewright.ir.builder import Builder, build_block
from tilewright.ir.core import Block, Value
from tilewright.ir.dims import Dim
from tilewright.ir.maps import LOOPS, Map
from tilewright.ir.types import Scalar

Operand: TypeAlias = "Tensor | float"
"""A Python number stands for a constant of the other operands' dtype."""
Inputs: TypeAlias = "Sequence[tuple[Tensor, Map | None]]"
"""The inputs of a generic with their maps. One whose map is None is a table, read with `at`."""


def _operator(name: str, reflected: bool = False) -> Callable[[Tensor, Operand], Tensor]:
    return lambda a, b: primitive(name, b, a) if reflected else primitive(name, a, b)


def _relation(name: str) -> Callable[[Tensor, Operand], Tensor]:
    return lambda a, b: compare(name, a, b)


@dataclass(frozen=True, eq=False, slots=True)
class Tensor:
    builder: Builder
    value: Value
    dtype: DType

    @property
    def shape(self) -> tuple[Dim, ...]:
        return self.value.shape

    @property
    def rank(self) -> int:
        return len(self.value.shape)

    @property
    def size(self) -> Dim:
        return dims.product(self.value.shape)

    @property
    def is_float(self) -> bool:
        return self.value.element.is_float

    @property
    def unsigned(self) -> bool:
        return dtypes.is_unsigned(self.dtype)

    def with_value(self, value: Value) -> Tensor:
        return Tensor(self.builder, value, self.dtype)

    def within(self, builder: Builder) -> Tensor:
        """The same tensor, for use inside a branch or a loop."""
        return Tensor(builder, self.value, self.dtype)

    def axis(self, axis: int) -> int:
        """An axis that may count from the end, as one that counts from the start."""
        return normalize_axis(axis, self.rank)

    def astype(self, dtype: DType) -> Tensor:
        element, signs = dtypes.element_of(dtype), (self.unsigned, dtypes.is_unsigned(dtype))
        if element is self.value.element:
            return Tensor(self.builder, self.value, dtype)
        return elementwise(
            lambda x: Tensor(x.builder, x.builder.convert(x.value, element, *signs), dtype), self
        )

    def widened(self) -> Tensor:
        """16-bit floats as f32, and anything else as it is."""
        return self.astype(dtypes.accumulator(self.dtype))

    def reshape(self, shape: Iterable[Dim]) -> Tensor:
        """The caller knows that the sizes agree. `movement.checked_reshape` makes sure."""
        return self.with_value(self.builder.reshape(self.value, shape))

    def transpose(self, order: Sequence[int]) -> Tensor:
        if sorted(order) != list(range(self.rank)):
            raise ParseError(f"{list(order)} is not a permutation of {self.rank} axes")
        if list(order) == sorted(order):
            return self
        return self.with_value(self.builder.transpose(self.value, order))

    def at(self, *indices: Tensor | Dim, fallback: Operand | None = None) -> Tensor:
        """One element, as a scalar. An index out of range gives `fallback`, or is clamped."""
        places = [i.astype(INT64).value if isinstance(i, Tensor) else i for i in indices]
        other = None if fallback is None else _scalars([fallback], self)[0].value
        return self.with_value(self.builder.extract(self.value, places, other))

    def __bool__(self) -> bool:
        raise TypeError("the truth of a tensor is not known until it runs")

    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", reflected=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", reflected=True)
    # The quotient of integers rounds toward zero.
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", reflected=True)
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")
    __lshift__, __rshift__ = _operator("shl"), _operator("shr")
    __lt__, __le__, __gt__, __ge__ = map(_relation, ("lt", "le", "gt", "ge"))
    equal, unequal = _relation("eq"), _relation("ne")

    def __neg__(self) -> Tensor:
        return primitive("negf", self) if self.is_float else 0 - self

    def __invert__(self) -> Tensor:
        return self ^ -1

    def __abs__(self) -> Tensor:
        return self if self.unsigned or self.dtype == BOOL else primitive("abs", self)


def normalize_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ParseError(f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def scalar(builder: Builder, number: Any, dtype: DType) -> Tensor:
    """A constant for a body or for control flow. `creation.full` makes a tensor of rank 0."""
    return Tensor(builder, builder.constant(number, dtypes.element_of(dtype)), dtype)


def index(builder: Builder, dim: Dim, dtype: DType = INT64) -> Tensor:
    """A size, or in a body an expression over `LOOPS`, as a scalar."""
    if isinstance(dim, int):
        return scalar(builder, dim, dtype)
    return Tensor(builder, builder.convert(builder.dim(dim), Scalar.I64), INT64).astype(dtype)


def typed_block(
    builder: Builder, types: Sequence[DType], body: Callable[..., Tensor | Sequence[Tensor]]
) -> Block:
    """The block of a sort, a scan or a scatter, from a function of scalars of these dtypes."""

    def build(inner: Builder, *values: Value) -> list[Value]:
        results = body(*(Tensor(inner, v, t) for v, t in zip(values, types, strict=True)))
        return [r.value for r in ([results] if isinstance(results, Tensor) else results)]

    return build_block(map(dtypes.element_of, types), build, builder.origin)


def compute(
    builder: Builder, shape: Sequence[Dim], inputs: Inputs, body: Callable[..., Tensor]
) -> Tensor:
    """A generic with a parallel loop for each axis. `body` takes a builder and the inputs."""
    found: list[DType] = []

    def build(inner: Builder, *values: Value) -> Value:
        arguments = (Tensor(inner, v, x.dtype) for v, (x, _) in zip(values, inputs, strict=True))
        result = body(inner, *arguments)
        found.append(result.dtype)
        return result.value

    (value,) = builder.compute(shape, [(x.value, indices) for x, indices in inputs], build)
    return Tensor(builder, value, found[0])


def stretch(x: Tensor, shape: Sequence[Dim]) -> tuple[Tensor, Map]:
    """An input and its map, for reading `x` over the loops of a shape that it broadcasts to."""
    if isinstance(x.value.type, Scalar):
        return x, ()
    lead = len(shape) - x.rank
    if lead < 0:
        raise ParseError(f"shape {list(x.shape)} does not broadcast to {list(shape)}")
    pairs = list(zip(x.shape, shape[lead:], strict=True))
    sizes = [1 if size == 1 else target for size, target in pairs]
    if any(size != 1 and may_stretch(size, target) for size, target in pairs):
        # Clamping sends every index to 0 on an axis whose size turns out to be 1.
        x = compute(x.builder, sizes, [(x, None)], lambda _, table: table.at(*LOOPS[: len(sizes)]))
    indices = (LOOPS[lead + i] if sizes[i] == pair[1] else 0 for i, pair in enumerate(pairs))
    return x.reshape(sizes), tuple(indices)


def conform(x: Tensor, shape: Sequence[Dim], what: str = "sizes") -> Tensor:
    """`x` under a shape that must be equal to its own, however the two are spelled."""
    if x.rank != len(shape):
        raise ParseError(f"{what}: expected shape {list(shape)}, found {list(x.shape)}")
    for size, wanted in zip(x.shape, shape, strict=True):
        require_equal(x.builder, size, wanted, what)
    return x.reshape(shape)


def elementwise(function: Callable[..., Tensor], *operands: Operand | None) -> Tensor:
    """Apply a function of scalars to broadcast operands, as one generic. The rest pass through."""
    tensors = [x for x in operands if isinstance(x, Tensor)]
    if all(isinstance(x.value.type, Scalar) for x in tensors):
        return function(*operands)

    def body(_: Builder, *elements: Tensor) -> Tensor:
        remaining = iter(elements)
        return function(*(next(remaining) if isinstance(x, Tensor) else x for x in operands))

    builder = tensors[0].builder
    shape = broadcast_shapes(builder, (x.shape for x in tensors))
    return compute(builder, shape, [stretch(x, shape) for x in tensors], body)


def primitive(name: str, *operands: Operand) -> Tensor:
    """One scalar op: a name that `dtypes.operation_for` knows, such as "max" or "exp"."""

    def body(*elements: Operand) -> Tensor:
        xs = _scalars(elements)
        operation = dtypes.operation_for(name, xs[0].dtype)
        return xs[0].with_value(xs[0].builder.arith(operation, *(x.value for x in xs)))

    return elementwise(body, *operands)


def compare(relation: str, left: Operand, right: Operand) -> Tensor:
    def body(*elements: Operand) -> Tensor:
        a, b = _scalars(elements)
        predicate = dtypes.predicate_for(relation, a.dtype)
        return Tensor(a.builder, a.builder.compare(predicate, a.value, b.value), BOOL)

    return elementwise(body, left, right)


def where(condition: Tensor, then: Operand, otherwise: Operand) -> Tensor:
    """At least one of the two choices is a tensor, which gives the dtype."""

    def body(chosen: Tensor, *elements: Operand) -> Tensor:
        a, b = _scalars(elements)
        return a.with_value(a.builder.select(chosen.astype(BOOL).value, a.value, b.value))

    return elementwise(body, condition, then, otherwise)


def common_dtype(tensors: Iterable[Tensor]) -> DType:
    first, *others = (x.dtype for x in tensors)
    for other in others:
        if other != first:
            raise ParseError(f"operands must have one element type, but have {first} and {other}")
    return first


def _scalars(operands: Sequence[Operand], *like: Tensor) -> list[Tensor]:
    tensors = [*like, *(x for x in operands if isinstance(x, Tensor))]
    builder, dtype = tensors[0].builder, common_dtype(tensors)
    return [x if isinstance(x, Tensor) else scalar(builder, x, dtype) for x in operands]
