"""Runs a model as a custom call of XLA's, so that jaxlib's C++ dispatch carries the arrays.

XLA computes nothing: its whole program is that one call. The handler needs no Python, but for the
first use of each context.
"""

import ctypes
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import mlir

from tilewright.runtime import abi
from tilewright.runtime.backend import LLVM_LOCK, compile_quickly
from tilewright.runtime.frame import Words
from tilewright.runtime.loader import Library, load_object
from tilewright.runtime.model import Model

_NAME = "tilewright"
_NEWEST_SEAT = 1
_Allocate = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)
_AddSeat = ctypes.CFUNCTYPE(ctypes.c_int64)


class _Program:
    """A `%Program` of handler.ll, and all that it points to."""

    def __init__(self, model: Model, result_types: Sequence[Any]) -> None:
        self.model, self.result_types = model, result_types
        self._kept: list[object] = []
        self.words = Words([model.link()[abi.RUN], 0, self._address(_AddSeat(self._add_seat))])

    def _address(self, callback: Any) -> int:
        self._kept.append(callback)
        return ctypes.cast(callback, ctypes.c_void_p).value or 0

    def _add_seat(self) -> bool:
        frame = self.model.new_frame()
        allocate = _Allocate(lambda _, buffer, size: frame.allocate(buffer, size))
        frame.context[abi.Context.ALLOCATE] = self._address(allocate)
        context = ctypes.addressof(ctypes.c_char.from_buffer(frame.context))
        seat = Words([0, self.words.items[_NEWEST_SEAT], context])
        self._kept.append(seat)
        self.words.items[_NEWEST_SEAT] = seat.address
        return True


@cache
def _handler() -> Library:
    text = Path(__file__).with_name("handler.ll").read_text()
    library = load_object(compile_quickly(text), ["handler"])
    capsule = jax.ffi.pycapsule(ctypes.c_void_p(library["handler"]))  # type: ignore[no-untyped-call]
    jax.ffi.register_ffi_target(_NAME, capsule, platform="cpu")
    return library


def _lower(context: Any, *operands: Any, program: Callable[[], _Program]) -> Any:
    # XLA holds a host callback until the last run is over, which may outlast the function.
    context.module_context.add_host_callback(program)
    address = np.uint64(program().words.address)
    return jax.ffi.ffi_lowering(_NAME)(context, *operands, program=address)


_call: Any = Primitive(_NAME)
_call.multiple_results = True
_call.def_abstract_eval(lambda *_, program: program().result_types)
mlir.register_lowering(_call, _lower, platform="cpu")


def as_custom_call(model: Model, result_types: Sequence[Any]) -> Callable[..., list[Any]]:
    """A function for `jax.jit` to trace, from the model's inputs to results of these types."""
    with LLVM_LOCK:
        _handler()
    program = _Program(model, result_types)
    # JAX's global caches would keep the model, but they hold a function only weakly.
    return lambda *inputs: _call.bind(*inputs, program=lambda: program)
