"""Checks that a module obeys the rules of the IR: scoping here, types in `signatures`."""

from collections.abc import Iterable, Sequence

from tilewright.ir import dims
from tilewright.ir.clone import attribute_dims
from tilewright.ir.control import Assert, Call, For, If, While
from tilewright.ir.core import Block, Function, Module, Op, Origin, Value
from tilewright.ir.dims import Dim, Symbol
from tilewright.ir.kernel import Kernel
from tilewright.ir.maps import LOOPS
from tilewright.ir.memory import WORKERS, Forall
from tilewright.ir.nest import Parallel, Reduce, Strided, Tile
from tilewright.ir.scalar import Bind
from tilewright.ir.signatures import Violation, check_op, expect, expect_fit
from tilewright.ir.tensor import Generic


class VerificationError(Exception):
    """The IR is malformed: a bug in the compiler, unless a user wrote that IR."""

    def __init__(self, message: str, origin: Origin = ()) -> None:
        super().__init__(f"{origin[0]}: {message}" if origin else message)
        self.message, self.origin = message, origin


def verify(module: Module) -> None:
    functions = {function.name: function for function in module.functions}
    if len(functions) < len(module.functions):
        raise VerificationError("two functions have the same name")
    for function in module.functions:
        body = function.body
        try:
            for ports, values in (
                (function.inputs, body.arguments),
                (function.outputs, body.results),
            ):
                expect(len(ports) in (0, len(values)), "its ports do not match its values")
            _Scope(functions, set(), {WORKERS}).check_block(body)
        except Violation as violation:
            raise VerificationError(f"function {function.name}: {violation}") from None


class _Scope:
    """The values and symbols that an op may use."""

    def __init__(
        self, functions: dict[str, Function], values: set[Value], symbols: set[Symbol]
    ) -> None:
        self.functions, self.values, self.symbols = functions, values, symbols
        self._bound: list[Symbol] = []
        """The symbols that came into scope here, in order."""

    def check_block(self, block: Block, bound: Iterable[Symbol] = ()) -> None:
        outer = len(self._bound)
        self._bind(bound)
        self._bind_shapes(block.arguments)
        self._define(block.arguments)
        for op in block.ops:
            try:
                self._check_op(op)
            except Violation as violation:
                raise VerificationError(f"{type(op).__name__}: {violation}", op.origin) from None
        self._use(block.results, "yielded value")
        self.values.difference_update(block.arguments, *(op.results for op in block.ops))
        self.symbols.difference_update(self._bound[outer:])
        del self._bound[outer:]

    def _check_op(self, op: Op) -> None:
        self._use(op.operands, "operand")
        check_op(op)
        bound: Sequence[Symbol] = ()
        match op:
            case Generic():
                bound = LOOPS[: len(op.extents)]
                self._mention(op.extents)
                self._mention((index for m in op.maps for index in m or ()), bound)
                expect(not any(isinstance(x, Assert) for x in op.body.walk()), "holds an assert")
            case For():
                bound = (op.index,)
            case Forall():
                bound = (op.index, op.worker)
            case Parallel() | Reduce():
                bound = [loop.index for loop in op.loops]
            case Tile():
                bound = (*op.indices, op.lane)
            case Strided():
                bound = (op.lane,)
            case Bind():
                expect(op.symbol not in self.symbols, f"{op.symbol} is already bound")
                self._bind([op.symbol])
            case Call():
                expect(op.callee in self.functions, f"there is no function {op.callee}")
                callee = self.functions[op.callee].body
                expect_fit(op.operands, callee.arguments, "operands")
                expect_fit(op.results, callee.results, "results")
        if not isinstance(op, Generic):
            self._mention(attribute_dims(op), bound)
        if isinstance(op, Kernel):
            self._mention(size for value in op.body.arguments for size in value.shape)
        inner = _Scope(self.functions, set(), self.symbols) if op.isolated else self
        for region in op.regions:
            inner.check_block(region, bound)
        if isinstance(op, If | For | While | Call):
            self._bind_shapes(op.results)
        self._define(op.results)

    def _use(self, values: Sequence[Value], role: str) -> None:
        for position, value in enumerate(values):
            if value not in self.values:
                raise Violation(f"{role} {position}, {value}, is not in scope")

    def _define(self, values: Sequence[Value]) -> None:
        expect(self.values.isdisjoint(values), "a value is defined twice")
        self._mention(size for value in values for size in value.shape)
        self.values.update(values)

    def _bind_shapes(self, values: Sequence[Value]) -> None:
        self._bind(n for value in values for n in value.shape if isinstance(n, Symbol))

    def _bind(self, symbols: Iterable[Symbol]) -> None:
        new = set(symbols) - self.symbols
        self._bound += new
        self.symbols |= new

    def _mention(self, expressions: Iterable[Dim], also: Sequence[Symbol] = ()) -> None:
        if unbound := dims.symbols_of(*expressions).difference(self.symbols, also):
            raise Violation(f"the symbol {dims.in_order(unbound)[0]} is not in scope")
