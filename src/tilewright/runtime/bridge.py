"""The native code that all models of a process share: the thread pool, and the way in from Python.

Through ctypes alone, fetching the address of each array would cost more than a small model's run.
"""

import ctypes
import os
import re
import threading
from collections.abc import Callable
from enum import IntEnum
from pathlib import Path
from string import Template

import numpy as np
from llvmlite import binding

from tilewright.runtime import abi, pool
from tilewright.runtime.host import usable_cores
from tilewright.runtime.loader import LLVM_LOCK, host_machine, load_object

UNFIT = -1
"""The status of a call whose arrays must be converted first."""

_SOURCE = Path(__file__).with_suffix(".ll")
_loaded: list["Bridge"] = []
_VARIABLES = ("array_type", "main_thread", "entropy", pool.BUDGET)


class Call(IntEnum):
    """The position of each word of the record that the bridge takes. The context follows it."""

    ENTRY = 0
    INPUT_COUNT = 1
    EXPECTATIONS = 2
    INPUTS = 3
    OUTPUTS = 4
    FRAME = 5
    THREAD_STATE = 6


class Bridge:
    call: Callable[[int, object, object], int]
    """Takes a `Call`'s address, a tuple of arrays and the frame, and returns a status.

    The frame in place of the tuple says that the inputs are filled in already.
    """

    def __init__(self, code: bytes) -> None:
        self.code = code
        self._library = library = load_object(
            code,
            exports=("method", "allocate", pool.PARALLEL, *_VARIABLES),
            python_api=re.findall(r"declare \w+ @(Py\w+)", _SOURCE.read_text()),
        )
        self.allocate, self.parallel = library["allocate"], library[pool.PARALLEL]
        wrap = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * 3)
        self.call = wrap(("PyCFunction_NewEx", ctypes.pythonapi))(library["method"], None, None)
        self._set("array_type", id(np.ndarray))
        self._adopt_process()
        os.register_at_fork(after_in_child=self._adopt_process)
        # The pool's threads outlive the interpreter, so their code must never be unloaded.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))

    def _adopt_process(self) -> None:
        self._set("main_thread", threading.main_thread().ident or 0)
        self._set("entropy", int.from_bytes(os.urandom(abi.WORD)))
        self._set(pool.BUDGET, usable_cores())

    def _set(self, name: str, value: int) -> None:
        ctypes.c_uint64.from_address(self._library[name]).value = value


def shared_bridge(code: bytes | None = None) -> Bridge:
    """`code` is that of an earlier process's bridge, which spares starting LLVM's back end."""
    with LLVM_LOCK:
        if not _loaded:
            _loaded.append(Bridge(code or _compile()))
        return _loaded[0]


def _compile() -> bytes:
    text = Template(_SOURCE.read_text()).substitute(
        header=object.__basicsize__ - abi.WORD,
        unfit=UNFIT,
        cancel=abi.Context.CANCEL.value,
        seed=abi.Context.SEED.value,
    )
    module = binding.parse_assembly(text)
    module.link_in(binding.parse_assembly(pool.pool_ir()))
    return bytes(host_machine().emit_object(module))
