"""Builds programs of buffer and vector ops by hand, and runs them as machine code."""

import ctypes
import re
from functools import cache

import numpy as np

from tilewright.codegen.link import assembly, compile_object
from tilewright.codegen.llvm import emit_llvm
from tilewright.ir.builder import build_block
from tilewright.ir.core import Function, Module
from tilewright.ir.dims import Symbol
from tilewright.ir.driver import Pointer
from tilewright.ir.memory import Forall, Load, Store
from tilewright.ir.types import INDEX, BufferType, Scalar, VectorType
from tilewright.runtime import abi, pool
from tilewright.runtime.loader import load_object
from tilewright.targets import TARGETS, host

RUNNABLE = [target for target in TARGETS.values() if target.features <= host().features]
VECTOR_SPILL = r"[xyz]mm.*Spill|Reload.*[xyz]mm|[xyz]mm.*Reload|\b[qd]\d+,.*(Spill|Reload)"


def program(elements, body, sizes=(), functions=()):
    """An entry that calls `body(builder, *buffers)`, with the symbols `sizes` bound."""

    def entry(b, addresses, numbers):
        for position, symbol in enumerate(sizes):
            b.bind(load(b, numbers, position), symbol)
        buffers = [
            b.value(Pointer, [load(b, addresses, position)], BufferType(element))
            for position, element in enumerate(elements)
        ]
        body(b, *buffers)
        return ()

    return Module((Function(abi.RUN, build_block([BufferType(INDEX)] * 2, entry)), *functions))


def load(b, buffer, offset, lanes=None, mask=None):
    type_ = VectorType(lanes, buffer.element) if lanes else buffer.element
    return b.value(Load, [buffer, *[mask] * (mask is not None)], type_, offset)


def store(b, value, buffer, offset, mask=None, streaming=False):
    b.emit(Store, [value, buffer, *[mask] * (mask is not None)], (), offset, streaming)
    return ()


def forall(b, count, body, threaded=1):
    index, worker = Symbol("index"), Symbol("worker")
    block = build_block((), lambda b: body(b, index, worker))
    b.emit(Forall, (), (), index, worker, count, threaded, block)


@cache
def thread_pool():
    return load_object(compile_object(pool.pool_ir(), host()), [pool.PARALLEL, pool.BUDGET])


def new_context(workers=1):
    context = np.zeros(len(abi.Context), np.int64)
    context[abi.Context.WORKERS] = workers
    context[abi.Context.PARALLEL] = thread_pool()[pool.PARALLEL]
    return context


def compiled(module, target=None):
    """A function of the arrays, the sizes and a context, which returns the status."""
    target = target or host()
    library = load_object(compile_object(emit_llvm(module, target), target), [abi.RUN])
    signature = ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_void_p] * 3)

    def run(arrays, sizes=(), context=None):
        context = new_context() if context is None else context
        tables = np.array([a.ctypes.data for a in arrays], np.int64), np.array(sizes, np.int64)
        entry = signature(library[abi.RUN])
        return abi.Status(entry(context.ctypes.data, *(table.ctypes.data for table in tables)))

    return run


def lanewise(body, arrays, lanes=None, target=None, lower=lambda module: module):
    """The results of `body(builder, *values)` at each element, on scalars or on vectors."""
    count, elements = len(arrays[0]), [Scalar.of(array.dtype) for array in arrays]
    results = [result.element for result in build_block(elements, body).results]
    padded = -(-count // (lanes or 1)) * (lanes or 1)

    def loop(b, *buffers):
        def step(b, i):
            values = [load(b, buffer, i, lanes) for buffer in buffers[: len(arrays)]]
            block = build_block((), lambda b: body(b, *values))
            b.ops += block.ops
            for value, buffer in zip(block.results, buffers[len(arrays) :], strict=True):
                store(b, value, buffer, i)
            return ()

        b.loop(0, padded, (), step, lanes or 1)

    outputs = [np.empty(padded, element.dtype()) for element in results]
    run = compiled(lower(program([*elements, *results], loop)), target)
    assert run([*(np.resize(array, padded) for array in arrays), *outputs]) is abi.Status.OK
    return [output[:count] for output in outputs]


def inner_loops(module, target):
    """The instructions of each basic block that branches to itself."""
    blocks = re.split(r"^(\.LBB\w+):", assembly(emit_llvm(module, target), target), flags=re.M)
    return [
        re.findall(r"^\t([a-z{].*)", text[: text.index(f"{label}\n")], flags=re.M)
        for label, text in zip(blocks[1::2], blocks[2::2], strict=True)
        if f"{label}\n" in text
    ]
