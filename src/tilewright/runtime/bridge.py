"""The native code that all models of a process share: the thread pool, and the way in from Python.

Through ctypes alone, fetching the address of each array would cost more than a small model's run.
"""

import ctypes
import os
import platform
import threading
from collections.abc import Callable, Mapping
from enum import IntEnum
from pathlib import Path
from string import Template

import numpy as np
import xxhash

from tilewright.runtime import abi, pool
from tilewright.runtime.host import usable_cores
from tilewright.runtime.loader import load_object

UNFIT = -1
"""The status of a call whose arrays must be converted first."""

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

    def __init__(self, key: str, code: bytes) -> None:
        self.saved = {key: code.hex()}
        """For an artifact to carry, so that the process that loads it need not start LLVM."""
        library = load_object(code, ("method", "allocate", pool.PARALLEL, *_VARIABLES))
        self._library = library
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


def shared_bridge(saved: Mapping[str, str]) -> Bridge:
    """`saved` is that of an earlier bridge. It serves if it was compiled from the same text."""
    if not _loaded:
        texts = _bridge_ir(), pool.pool_ir()
        key = xxhash.xxh3_128_hexdigest(repr((texts, platform.machine())).encode())
        if key in saved:
            _loaded.append(Bridge(key, bytes.fromhex(saved[key])))
        else:
            from tilewright.runtime.backend import compile_quickly

            _loaded.append(Bridge(key, compile_quickly(*texts)))
    # Of two threads that race to make one, both take the first.
    return _loaded[0]


def _bridge_ir() -> str:
    return Template(Path(__file__).with_suffix(".ll").read_text()).substitute(
        header=object.__basicsize__ - abi.WORD,
        unfit=UNFIT,
        cancel=abi.Context.CANCEL.value,
        seed=abi.Context.SEED.value,
    )
