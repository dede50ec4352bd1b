"""Functions, parallel loops, and the ops that reach the caller through the context."""

from tilewright.codegen.llvm.control import poll, repeat
from tilewright.codegen.llvm.index import compute
from tilewright.codegen.llvm.text import Term, word
from tilewright.codegen.llvm.writer import CONTEXT, Rules, Unit, Writer, field_of
from tilewright.ir.control import Assert, Call
from tilewright.ir.core import Function
from tilewright.ir.dims import bounds, minimum
from tilewright.ir.driver import CallContext, Clock, Pointer, Reserve
from tilewright.ir.memory import Forall
from tilewright.runtime import abi

_CLOCK_MONOTONIC = 1
_DEFAULT_MXCSR = 0x1F80


def write_function(unit: Unit, function: Function) -> str:
    """The function's symbol. Only the entries of the ABI keep their names."""
    if function.name not in unit.callees:
        w = Writer(unit)
        w.is_entry = function.name in (abi.RUN, abi.PREPARE)
        parameters = [CONTEXT, *w.parameters(function.body.arguments)]
        w.block(function.body)
        w.line(f"ret {w.join()}")
        stem = "driver" if w.is_entry else "kernel"
        name = unit.define(stem, "define internal i32 {}", w.finish(parameters, "#0"))
        if w.is_entry:
            _write_entry(unit, function, name)
        unit.callees[function.name] = name
    return unit.callees[function.name]


def _write_entry(unit: Unit, function: Function, driver: str) -> None:
    """Run `driver` in the default floating-point mode, then give the caller its own back."""
    w = Writer(unit)
    parameters = [CONTEXT, *w.parameters(function.body.arguments)]
    mode = _swap_mode(w, Term("i32", str(_DEFAULT_MXCSR)) if w.x86 else word(0))
    status = w.call("i32", driver, *parameters)
    _swap_mode(w, mode)
    w.line(f"ret {status}")
    unit.definitions.append(f"define i32 @{function.name}{w.finish(parameters, '#0')}")


def _swap_mode(w: Writer, mode: Term) -> Term:
    if not w.x86:
        previous = w.call("i64", "@llvm.aarch64.get.fpcr")
        w.call("void", "@llvm.aarch64.set.fpcr", mode)
        return previous
    slot = w.closure("i32")
    w.call("void", "@llvm.x86.sse.stmxcsr", slot)
    previous = w.let("i32", f"load i32, {slot}")
    w.line(f"store {mode}, {slot}")
    w.call("void", "@llvm.x86.sse.ldmxcsr", slot)
    return previous


def _call(w: Writer, op: Call) -> None:
    callee = write_function(w.unit, w.unit.functions[op.callee])
    _propagate(w, w.call("i32", callee, CONTEXT, *w.operands(op)))


def _propagate(w: Writer, status: Term) -> None:
    w.return_if(w.compare("icmp ne", status, abi.Status.OK), status)


def _outline(parent: Writer, op: Forall) -> tuple[Writer, str]:
    """A task of the ABI, which runs a range of the loop's indices."""
    w = Writer(parent.unit, parent)
    begin, end, worker = (Term("i64", name) for name in ("%begin", "%end", "%worker"))
    w.line(f"{CONTEXT.name} = load ptr, ptr %closure")
    w.define([op.worker], [worker])

    def body() -> list[Term]:
        poll(w)
        return w.block(op.body)

    repeat(w, op.index, (begin, end), word(1), body)
    status = w.join()
    if w.may_fail:
        slot = w.let("ptr", field_of(", ".join(w.CLOSURE_HEADER), "%closure", 1))
        w.let("i32", f"atomicrmw umax {slot}, {status} monotonic")
    w.line("ret void")
    text = w.finish(("ptr %closure", begin, end, worker), "#0")
    return w, w.unit.define("task", "define internal void {}", text)


def _forall(w: Writer, op: Forall) -> None:
    task, name = _outline(w, op)
    values = [CONTEXT, Term("i32", f"{abi.Status.OK:d}"), *task.captures]
    fields = ", ".join(value.type for value in values)
    closure = w.closure(fields)
    slots = [w.let("ptr", field_of(fields, closure.name, i)) for i in range(len(values))]
    for value, slot in zip(values, slots, strict=True):
        w.line(f"store {value}, {slot}")
    count, wanted = compute(w, op.count), minimum(op.threaded, op.count - 1)
    labels = {kind: w.fresh(kind) for kind in ("parallel", "serial", "done")}
    low, high = bounds(wanted)
    if low <= 0 < high:
        is_wanted = w.compare("icmp sgt", compute(w, wanted), 0)
        w.line(f"br {is_wanted}, label %{labels['parallel']}, label %{labels['serial']}")
    else:
        w.line(f"br label %{labels['parallel' if low > 0 else 'serial']}")
    if high > 0:
        w.start(labels["parallel"])
        parallel = w.load_word("ptr", CONTEXT, abi.Context.PARALLEL)
        w.call("void", parallel.name, CONTEXT, Term("ptr", name), closure, count)
        w.line(f"br label %{labels['done']}")
    if low <= 0:
        w.start(labels["serial"])
        w.call("void", name, closure, word(0), count, word(0))
        w.line(f"br label %{labels['done']}")
    w.start(labels["done"])
    if task.may_fail:
        _propagate(w, w.let("i32", f"load i32, {slots[1]}"))
    poll(w)


def _assert(w: Writer, op: Assert) -> None:
    fails, holds = w.fresh("fails"), w.fresh("holds")
    w.line(f"br {w[op.operands[0]]}, label %{holds}, label %{fails}")
    w.start(fails)
    message = w.unit.data(op.message.encode(errors="replace").replace(b"\0", b" ") + b"\0", 1)
    w.line(f"store {message}, {w.displace(CONTEXT, abi.Context.ERROR * abi.WORD)}")
    w.leave(abi.Status.FAILED)
    w.start(holds)


def _reserve(w: Writer, op: Reserve) -> Term:
    buffer, count = w.operands(op)
    grow, ready = w.fresh("grow"), w.fresh("ready")

    def is_short() -> Term:
        return w.compare("icmp ult", w.load_word("i64", buffer, abi.Buffer.CAPACITY), count)

    w.line(f"br {is_short()}, label %{grow}, label %{ready}, !prof !0")
    w.start(grow)
    w.call("void", w.load_word("ptr", CONTEXT, abi.Context.ALLOCATE).name, CONTEXT, buffer, count)
    w.return_if(is_short(), abi.Status.OUT_OF_MEMORY)
    w.line(f"br label %{ready}")
    w.start(ready)
    return w.load_word("ptr", buffer, abi.Buffer.DATA)


def _clock(w: Writer, op: Clock) -> Term:
    time = w.closure("i64, i64")
    w.call("i32", "@clock_gettime", f"i32 {_CLOCK_MONOTONIC}", time)
    seconds, rest = w.load_word("i64", time, 0), w.load_word("i64", time, 1)
    return w.binary("add", w.binary("mul", seconds, 10**9), rest)


RULES: Rules = {
    Call: _call,
    Forall: _forall,
    Assert: _assert,
    Reserve: _reserve,
    Clock: _clock,
    CallContext: lambda w, op: CONTEXT,
    Pointer: lambda w, op: w.cast("inttoptr", w[op.operands[0]], "ptr"),
}
