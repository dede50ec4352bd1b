"""What IREE's importers and tests put around a program: its ABI, barriers and expectations."""

from collections.abc import Sequence
from functools import partial, reduce

from tilewright.ir.core import Value
from tilewright.ir.maps import LOOPS, identity
from tilewright.ir.signatures import expect
from tilewright.ir.types import F64, I1, I32, I64, Scalar, TensorType, integer
from tilewright.mlir.reading.constants import constant
from tilewright.mlir.reading.generics import elementwise, structured
from tilewright.mlir.reading.literals import element_type
from tilewright.mlir.reading.reader import Reader, Rule
from tilewright.mlir.reading.tensors import check_window, place, reshape
from tilewright.mlir.reading.types import get, plain
from tilewright.mlir.syntax.tree import Operation

_DEFAULT_TOLERANCE = 1e-4


def _bitcast(r: Reader, source: Value, element: Scalar) -> Value:
    """The same little-endian bits, as a flat tensor of another element type."""
    before, after = source.element.bits, element.bits
    ratio, (row, column) = max(before, after) // min(before, after), LOOPS[:2]
    count = source.tensor.size // (ratio if before < after else 1)

    def retype(x: Value, to: Scalar) -> Value:
        if x.element.is_float or to.is_float:
            return x if x.element is to else r.b.cast("bitcast", x, to)
        return r.b.cast("trunci", x, to) if to is I1 else r.b.convert(x, to, True, True)

    def widen(x: Value) -> Value:
        return retype(retype(x, integer(before)), I64)

    def narrow(x: Value) -> Value:
        return retype(retype(x, integer(after)), element)

    def split(x: Value) -> Value:
        return narrow(r.b.arith("shrui", widen(x), r.b.convert(r.b.dim(column * after), I64)))

    def join(*parts: Value) -> Value:
        shifted = (r.b.arith("shli", widen(x), i * before) for i, x in enumerate(parts))
        return narrow(reduce(partial(r.b.arith, "ori"), shifted))

    if before >= after:
        return elementwise(r, (count, ratio), [(reshape(r, source, (count,)), (row,))], split)[0]
    rows = reshape(r, source, (count, ratio))
    return elementwise(r, (count,), [(rows, (row, i)) for i in range(ratio)], join)[0]


def _reshape(r: Reader, op: Operation, source: Value, *sizes: Value) -> Value:
    written = op.results[0].type
    element = element_type(written.element)
    if element is not source.element:
        source = _bitcast(r, source, element)
    dynamic = sizes[len(sizes) - written.shape.count(None) :]
    return reshape(r, source, r.mixed(written.shape, iter(dynamic)))


def _slice(r: Reader, op: Operation, source: Value, *operands: Value) -> Value:
    rank, start = len(source.shape), op.operands[0].type.shape.count(None)
    window = [r.dim(value, 0) for value in operands[start : start + 2 * rank]]
    check_window(r, window[:rank], window[rank:], (1,) * rank, source.shape)
    return r.b.slice(source, window[:rank], window[rank:])


def _update(r: Reader, op: Operation, into: Value, *operands: Value) -> Value:
    rank, start = len(into.shape), op.operands[0].type.shape.count(None)
    return place(r, operands[start + rank], into, operands[start : start + rank])


def _store(r: Reader, op: Operation, scalar: Value, into: Value, *operands: Value) -> Value:
    rank = len(into.shape)
    return place(r, r.b.fill((1,) * rank, scalar), into, operands[len(operands) - rank :])


def _load(r: Reader, op: Operation, source: Value, *operands: Value) -> Value:
    return r.b.extract(source, operands[len(operands) - len(source.shape) :])


def _tolerances(op: Operation) -> tuple[float, float]:
    given = dict(op.attributes)
    given |= {given[key]: given[f"{key}_value"] for key in ("first", "second") if key in given}
    absolute = given.get("atol", given.get("tolerance", _DEFAULT_TOLERANCE))
    return float(plain(absolute)), float(plain(given.get("rtol", 0)))


def _expect(r: Reader, op: Operation, *operands: Value) -> None:
    if op.name.endswith("_const"):
        operands = (*operands, constant(r, op, op.attributes["value"]))

    def holds(found: Value, wanted: Value | None = None) -> Value:
        b = r.b
        if wanted is None:
            truth = b.convert(found, I1)
            return b.arith("xori", truth, True) if op.name.endswith("false") else truth
        if not found.element.is_float:
            return b.compare("eq", found, wanted)
        nans = b.arith("andi", b.compare("uno", found, found), b.compare("uno", wanted, wanted))
        equal = b.arith("ori", b.compare("oeq", found, wanted), nans)
        if "almost" not in op.name:
            return equal
        (absolute, relative), x, y = _tolerances(op), b.convert(found, F64), b.convert(wanted, F64)
        limit = b.arith("addf", b.arith("mulf", b.arith("absf", y), relative), absolute)
        gap = b.arith("absf", b.arith("subf", x, y))
        return b.arith("ori", equal, b.compare("ole", b.arith("subf", gap, limit), 0))

    if not isinstance(operands[0].type, TensorType):
        r.check(holds(*operands), f"{op.name} failed")
        return
    expect(len({len(value.shape) for value in operands}) == 1, "its operands differ in rank")
    maps = [identity(len(value.shape)) for value in operands]
    (every,) = structured(
        r,
        (*operands, r.b.fill((), r.b.constant(True, I1))),
        (*maps, ()),
        1,
        lambda *xs: r.b.arith("andi", xs[-1], holds(*xs[:-1])),
    )
    r.check(r.b.extract(every, ()), f"{op.name} failed")


def _all(r: Reader, op: Operation, *operands: Value) -> Sequence[Value]:
    return operands


def _first(r: Reader, op: Operation, source: Value, *_: Value) -> Value:
    return source


def _nothing(r: Reader, op: Operation, *_: Value) -> None:
    return None


def _each(names: str, rule: Rule) -> dict[str, Rule]:
    return dict.fromkeys(names.split(), rule)


RULES: dict[str, Rule] = {
    **_each(
        """util.optimization_barrier util.do_not_optimize util.assume.int hal.tensor.barrier
        builtin.unrealized_conversion_cast""",
        _all,
    ),
    **_each(
        """hal.tensor.import hal.tensor.export flow.tensor.clone flow.tensor.tie_shape
        flow.tensor.transfer flow.tensor.barrier iree_tensor_ext.compute_barrier.start
        iree_tensor_ext.compute_barrier.end bufferization.materialize_in_destination""",
        _first,
    ),
    **_each(
        """util.null hal.devices.get hal.fence.create hal.fence.signal flow.tensor.trace
        bufferization.dealloc_tensor""",
        _nothing,
    ),
    **_each("flow.tensor.reshape flow.tensor.bitcast iree_tensor_ext.bitcast", _reshape),
    **_each(
        """check.expect_true check.expect_false check.expect_all_true check.expect_eq
        check.expect_eq_const check.expect_almost_eq check.expect_almost_eq_const""",
        _expect,
    ),
    "hal.fence.await": lambda r, *_: r.b.constant(0, I32),
    "hal.buffer_view.dim": lambda r, op, view: r.b.dim(view.shape[get(op, "index")]),
    "flow.tensor.slice": _slice,
    "flow.tensor.update": _update,
    "flow.tensor.load": _load,
    "flow.tensor.store": _store,
}
