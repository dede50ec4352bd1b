"""The state of reading one function: values, what is known of sizes, and the checks on them."""

from __future__ import annotations

import math
from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import TypeAlias

from tilewright.errors import Error, UnsupportedError
from tilewright.ir import dims
from tilewright.ir.builder import Builder
from tilewright.ir.control import Assert
from tilewright.ir.core import Block, Function, Value
from tilewright.ir.dims import Dim, Expr, Symbol
from tilewright.ir.maps import Map
from tilewright.ir.rewrite import prune
from tilewright.ir.scalar import Constant, DimValue
from tilewright.ir.signatures import Violation, check_op, expect
from tilewright.ir.tensor import Slice
from tilewright.ir.types import Array, Scalar, TensorType
from tilewright.mlir.limits import MAX_EXPANSION, MAX_NESTING, MAX_SIZE_ATOMS
from tilewright.mlir.syntax.affine import weight
from tilewright.mlir.syntax.operations import Parser
from tilewright.mlir.syntax.tree import DYNAMIC, Elements, Name, Operation, Region, WrittenType

Rule: TypeAlias = Callable[..., Value | Sequence[Value] | None]
"""Takes the reader, the operation and its operands' values, and returns its results' values."""

TERMINATORS = frozenset(
    """func.return util.return flow.return scf.yield scf.condition scf.forall.in_parallel
    scf.reduce scf.reduce.return linalg.yield tensor.yield iree_linalg_ext.yield
    tilewright.yield""".split()
)


class Unsupported(Exception):
    """What is valid about an op, but cannot be compiled. The reader adds which op it is."""


def is_handle(type_: WrittenType) -> bool:
    """Fences and devices order work that here is synchronous, so they have no values."""
    return type_.element in ("!hal.fence", "!hal.device")


@dataclass
class Program:
    """What the functions of a file share."""

    parser: Parser
    rules: Mapping[str, Rule]
    symbols: dict[str, Symbol]
    checked: bool
    """Whether we printed the file, so that its run-time checks are all in it already."""
    members: dict[str, Operation] = field(default_factory=dict)
    functions: dict[str, Function] = field(default_factory=dict)
    weights: dict[Elements, tuple[str, Array | None]] = field(default_factory=dict)
    weight_names: dict[str, int] = field(default_factory=dict)


@dataclass
class ScalarBody:
    """What the ops of a scalar body ask of the op around it."""

    inputs: list[tuple[int, Value, Map | None, Value]] = field(default_factory=list)
    """Inputs that were printed as captures: position, operand, map and block argument."""
    checks: list[tuple[Value, str]] = field(default_factory=list)


class Reader:
    def __init__(self, program: Program, checked: bool, free: Iterable[Symbol] = ()) -> None:
        self.program, self.checked = program, checked
        self.b = Builder()
        self.values: dict[Name, Value] = {}
        self.elements: dict[Value, Sequence[Value]] = {}
        """The scalars of each tensor that was built from them."""
        self.poison: set[Value] = set()
        self.varying: dict[Operation, set[tuple[int, int]]] = {}
        """For each loop, the carried values and axes whose sizes were found to change."""
        self.body: ScalarBody | None = None
        self.point: Sequence[Dim] = ()
        """The indices of the structured op that is being read as loops over its elements."""
        self.unified: dict[Symbol, Dim] = {}
        self._free = frozenset(free)
        self._known: ChainMap[Value, Dim] = ChainMap()
        self._required: ChainMap[tuple[object, ...], bool] = ChainMap()
        self._budget, self._depth = MAX_EXPANSION, 0

    # Operations and regions

    @contextmanager
    def blame(self, op: Operation) -> Iterator[None]:
        source = self.program.parser.source
        try:
            yield
        except Unsupported as refusal:
            raise source.error(op.position, f"{op.name}: {refusal}", UnsupportedError) from None
        except Violation as violation:
            raise source.error(op.position, f"{op.name}: {violation}") from None
        except Error:
            raise
        except _MALFORMED as fault:
            message = f"{op.name} has operands, results or attributes that do not fit it"
            raise source.error(op.position, message) from fault

    def read(self, op: Operation) -> None:
        parser, builder = self.program.parser, self.b
        if op.name not in self.program.rules:
            raise parser.unsupported(op)
        inherited, start = builder.origin, len(builder.ops)
        if op.place or self.body is None:
            builder.origin = parser.origin(op.place) or (parser.source.locate(op.position),)
        with self.blame(op):
            made = self.program.rules[op.name](self, op, *self.operands(op))
            values = [made] if isinstance(made, Value) else made or ()
            names = [name for name in op.results if not is_handle(name.type)]
            expect(len(values) == len(names), f"has {len(values)} results, not {len(names)}")
            for name, value in zip(names, values, strict=True):
                self.values[name] = self._abbreviated(self.as_written(value, name.type))
            for emitted in builder.ops[start:]:
                check_op(emitted)
        builder.origin = inherited

    def operands(self, op: Operation) -> list[Value]:
        return [self.values[name] for name in op.operands if not is_handle(name.type)]

    def run(self, region: Region, arguments: Sequence[Value] = ()) -> list[Value]:
        """Append the region's ops to the current block, and return what it yields."""
        names = [name for name in region.arguments if not is_handle(name.type)]
        expect(len(names) == len(arguments), f"its block must take {len(arguments)} arguments")
        if self._depth > MAX_NESTING:
            raise Unsupported(f"regions and calls nest more than {MAX_NESTING} deep")
        for name, value in zip(names, arguments, strict=True):
            self.values[name] = self.as_written(value, name.type)
        ended = bool(region.operations) and region.operations[-1].name in TERMINATORS
        self._depth += 1
        for op in region.operations[: -1 if ended else None]:
            self.read(op)
        self._depth -= 1
        return self.operands(region.operations[-1]) if ended else []

    def expand(self, region: Region, arguments: Sequence[Value]) -> list[Value]:
        """`run`, for a region that may be read many times over."""
        self._budget -= 1 + sum(1 for _ in region.walk())
        if self._budget < 0:
            raise Unsupported(f"unrolling and inlining add more than {MAX_EXPANSION} ops")
        return self.run(region, arguments)

    def block(
        self,
        arguments: Sequence[Value],
        fill: Callable[[], Sequence[Value]],
        body: ScalarBody | None = None,
    ) -> Block:
        """A new block, whose ops `fill` appends. It may use any value from outside.

        `body` is given for the outermost block of a scalar body.
        """
        # One op may stand for a loop for each of its dimensions.
        if len(self._known.maps) > MAX_NESTING:
            raise Unsupported(f"loops and branches nest more than {MAX_NESTING} deep")
        outer = self.b, self.body, self._known, self._required
        self.b, self.body = Builder(self.b.origin), body or self.body
        checks = len(self.body.checks) if self.body else 0
        self._known, self._required = self._known.new_child(), self._required.new_child()
        results = fill()
        if body is None and self.body is not None and len(self.body.checks) > checks:
            raise Unsupported("a loop inside a scalar body cannot hold an assert")
        block = self.b.finish(arguments, results)
        self.b, self.body, self._known, self._required = outer
        return prune(block) if body is None else block

    def as_written(self, value: Value, written: WrittenType) -> Value:
        """The value, after checking it against its written type and taking its static sizes."""
        if written.kind == "other":
            return value
        shape = written.shape if written.kind == "tensor" else ()
        alike = (written.kind == "tensor") == isinstance(value.type, TensorType)
        alike &= len(shape) == len(value.shape)
        alike &= written.element.removeprefix("u").removeprefix("s") == value.element.value
        if not alike:
            sizes = "".join(f"{size}x" for size in value.shape)
            raise Violation(f"a value of {sizes}{value.element} cannot have the type {written}")
        return self.resize(
            value, [n if m is None else m for m, n in zip(shape, value.shape, strict=True)]
        )

    def _abbreviated(self, value: Value) -> Value:
        if self.checked:
            return value
        shape = [
            self.b.bind(self.b.dim(size), Symbol("n")) if weight(size) > MAX_SIZE_ATOMS else size
            for size in value.shape
        ]
        return self.corner(value, shape)

    # Sizes

    def known(self, value: Value) -> Dim | None:
        """The expression that an integer is equal to, if one is known."""
        match value.op:
            case DimValue(dim=dim):
                return dim
            case Constant(value=number, types=(Scalar(is_float=False),)):
                return int(number)
        return self._known.get(value)

    def learn(self, value: Value, dim: Dim) -> None:
        if not isinstance(dim, int) or -(2**63) <= dim < 2**63:
            self._known[value] = dim

    def dim(self, value: Value, low: float = -math.inf) -> Dim:
        """The integer as an expression, checked to be at least `low`."""
        dim = self.known(value)
        message = f"a size, an offset or a step is less than {low}"
        if dim is None:
            if math.isfinite(low):
                self.check(self.b.compare("sge", value, low), message)
            dim = self._known[value] = self.b.bind(value, Symbol("n", low))
        elif math.isfinite(low):
            self.require(int(low), dim, message)
        return dim

    def mixed(
        self, static: Iterable[int | None], operands: Iterator[Value], low: float = 0
    ) -> tuple[Dim, ...]:
        """The static numbers, with the next operand in the place of each dynamic one."""
        found = []
        for number in static:
            if number is None or number == DYNAMIC:
                found.append(self.dim(next(operands), low))
            else:
                expect(number >= low, f"expected at least {low}, found {number}")
                found.append(int(number))
        return tuple(found)

    def resolve(self, dim: Dim) -> Dim:
        while (simpler := dims.substitute(dim, self.unified)) != dim:
            dim = simpler
        return dim

    def equate(self, left: Dim, right: Dim) -> None:
        """Unify an argument's size where this code always runs, and otherwise check at run time."""
        left, right = self.resolve(left), self.resolve(right)
        if left == right:
            return
        expect(isinstance(left - right, Expr), f"the sizes {left} and {right} must be equal")
        free = dims.in_order(s for s in (left, right) if isinstance(s, Symbol) and s in self._free)
        unconditional = len(self._known.maps) <= 2
        if unconditional and len(free) == 2:
            self.unified[free[1]] = free[0]
        elif unconditional and free and (isinstance(left, int) or isinstance(right, int)):
            self.unified[free[0]] = left + right - free[0]
        else:
            self._demand("eq", left, right, f"the sizes {left} and {right} must be equal", ())

    def require(self, left: Dim, right: Dim, message: str, unless_zero: Iterable[Dim] = ()) -> None:
        """`left <= right` must hold, unless one of the last sizes is zero."""
        if not self.checked and not dims.at_most(left, right):
            sizes = tuple(size for size in unless_zero if not dims.at_most(1, size))
            expect(sizes or not dims.at_most(right + 1, left), message)
            if 0 not in sizes:
                self._demand("sle", left, right, message, sizes)

    def _demand(
        self, predicate: str, left: Dim, right: Dim, message: str, sizes: tuple[Dim, ...]
    ) -> None:
        if not self.checked and (key := (predicate, left, right, sizes)) not in self._required:
            self._required[key] = True
            holds = self.b.compare(predicate, self.b.dim(left), self.b.dim(right))
            for size in sizes:
                holds = self.b.arith("ori", holds, self.b.compare("eq", self.b.dim(size), 0))
            self.check(holds, message)

    def check(self, holds: Value, message: str) -> None:
        if self.body is None:
            self.b.emit(Assert, (holds,), (), message)
        else:
            self.body.checks.append((holds, message))

    def resize(self, value: Value, shape: Sequence[Dim]) -> Value:
        """The same tensor, under sizes that must be equal to its own."""
        expect(len(shape) == len(value.shape), f"expected rank {len(shape)}, found {value.shape}")
        if tuple(shape) == value.shape:
            return value
        for found, wanted in zip(value.shape, shape, strict=True):
            self.equate(found, wanted)
        return value if self.checked else self.corner(value, shape)

    def corner(self, value: Value, shape: Sequence[Dim]) -> Value:
        """The first `shape` elements along each axis."""
        if tuple(shape) == value.shape:
            return value
        type_ = replace(value.tensor, shape=tuple(shape))
        return self.b.value(Slice, (value,), type_, (0,) * len(shape), (1,) * len(shape))


# Generic form lets a file give any op any operands and attributes. A rule checks what people get
# wrong, and for the rest these say that the op does not have the form that its name promises.
_MALFORMED = (
    ArithmeticError,
    AssertionError,
    AttributeError,
    LookupError,
    StopIteration,
    TypeError,
    ValueError,
)
