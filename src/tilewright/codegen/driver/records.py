"""Reaches the caller's memory. A *record* is the address of an `abi.Buffer`."""

from tilewright.codegen.buffers import WORDS, load, store, view
from tilewright.errors import UnsupportedError
from tilewright.ir import dims
from tilewright.ir.builder import Builder
from tilewright.ir.control import Assert
from tilewright.ir.core import Value
from tilewright.ir.dims import Apply, Dim, Symbol
from tilewright.ir.driver import CallContext, Pointer, Reserve
from tilewright.ir.types import F64, I64, BufferType, Scalar
from tilewright.runtime import abi

SCRATCH_COUNT = "scratch"
"""The key in a module's metadata that says how many scratch records its code uses."""

MAX_BYTES = 2**48


def follow(b: Builder, words: Value, position: Dim, type_: BufferType = WORDS) -> Value:
    """The buffer whose address is `words[position]`."""
    return b.value(Pointer, (load(b, words, position),), type_)


def context_table(b: Builder, field: abi.Context) -> Value:
    return follow(b, b.value(CallContext, (), WORDS), field.value)


def record_in(b: Builder, table: Value, position: int) -> Value:
    return view(b, table, position * len(abi.Buffer))


def scratch_record(b: Builder, position: int) -> Value:
    return record_in(b, context_table(b, abi.Context.SCRATCH), position)


def draw_seed(b: Builder) -> Value:
    """Advance the context's generator, and scramble its state with MurmurHash3's finaliser."""
    context = view(b, b.value(CallContext, (), WORDS), abi.Context.SEED.value, I64)
    bits = b.arith("addi", load(b, context, 0), 0x9E3779B97F4A7C15)
    store(b, bits, context, 0)
    for factor in (0xFF51AFD7ED558CCD, 0xC4CEB9FE1A85EC53, 1):
        bits = b.arith("muli", b.arith("xori", bits, b.arith("shrui", bits, 33)), factor)
    return bits


def reserve(b: Builder, record: Value, size: Dim, element: Scalar) -> Value:
    count = checked(b, size * element.bytes)
    return b.value(Reserve, (record, b.dim(count)), BufferType(element))


def checked(b: Builder, count: Dim) -> Dim:
    """A count of bytes. The run stops if it is negative, or so large that sums could overflow."""
    if any(abs(factor) >= 2**62 for _, factor in dims.terms_of(count)):
        raise UnsupportedError(f"a tensor of {count} bytes is too large to address")
    low, high = dims.bounds(count)
    if low >= 0 and (high <= MAX_BYTES or isinstance(count, int)):
        return count
    estimate = _in_floats(b, count, {})
    fits = b.arith("andi", b.compare("oge", estimate, 0), b.compare("olt", estimate, MAX_BYTES))
    b.emit(Assert, (fits,), (), "the size of a tensor is negative or too large")
    return b.bind(b.dim(count), Symbol("bytes", high=MAX_BYTES))


def _in_floats(b: Builder, dim: Dim, known: dict[Dim, Value]) -> Value:
    """The value of `dim`, computed in a type that does not wrap around."""
    if dim in known:
        return known[dim]
    match dim:
        case Apply("min" | "max" as operation, left, right):
            sides = (_in_floats(b, side, known) for side in (left, right))
            result = b.arith(f"{operation}numf", *sides)
        case Apply("floordiv", left, int(right)):
            # The dividend is computed in integers too, so it must not wrap around either.
            whole = _in_floats(b, left, known)
            exact = b.compare("olt", b.arith("absf", whole), 2.0**62)
            result = b.select(exact, b.convert(b.dim(dim), F64), MAX_BYTES)
        case dims.Atom():
            result = b.convert(b.dim(dim), F64)
        case _:
            result = b.constant(0, F64)
            for atoms, factor in dims.terms_of(dim):
                term = b.constant(float(factor), F64)
                for atom in atoms:
                    term = b.arith("mulf", term, _in_floats(b, atom, known))
                result = b.arith("addf", result, term)
    known[dim] = result
    return result
