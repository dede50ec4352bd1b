"""One signature of a function, compiled: takes its leaves, and returns its result.

There are two ways to the same code. A call from Python can be interrupted, and reuses the memory
of large results. A custom call of XLA's saves some microseconds on each array.
"""

import math
import operator
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np

from tilewright import api
from tilewright.errors import UnsupportedError
from tilewright.frontends.stablehlo import bindings
from tilewright.jax import internals
from tilewright.jax.custom_call import as_custom_call

Convert = Callable[[Any], Any]

BRIEF_SECONDS = 0.05
"""A run that is no longer than this need not listen for Ctrl-C."""
SMALL_BYTES = 8 * 2**20
"""XLA allocates results afresh, and beyond this size they start to cost page faults."""


class Executable:
    def __init__(self, traced: Any, options: Mapping[str, Any]) -> None:
        """Raises UnsupportedError, which names the cause, if only JAX can run the function."""
        lowered = traced.lower(lowering_platforms=("cpu",))
        source = bindings.bytecode(lowered.compiler_ir("stablehlo"), {})
        self.model = api.compile(source, **options)
        if effects := traced.jaxpr.effects:
            raise UnsupportedError(f"it has effects: {', '.join(sorted(map(str, effects)))}")
        self._constants = [np.asarray(x) for x in internals.hoisted_constants(lowered)]
        avals = [*self._constants, *traced.jaxpr.in_avals]
        self._readers = [(i, _reader(avals[i])) for i in bindings.kept_arguments(lowered)]
        self._results = traced.jaxpr.out_avals
        self._writers = [_writer(aval) for aval in self._results]
        self._unflatten = traced.out_tree.unflatten
        self._may_be_brief = _may_be_brief(traced.jaxpr, self.model)
        self._through_xla: Any = None

    def answer(self, leaves: Sequence[Any]) -> internals.Answer:
        if self._may_be_brief:
            self._may_be_brief = False
            self.model.new_frame()  # Loading the code is no part of a run.
            start = time.thread_time()
            result = self._run(leaves)
            if time.thread_time() - start > BRIEF_SECONDS:
                return result, None
            call = as_custom_call(self.model, self._results)
            self._through_xla = jax.jit(partial(self._trace, call))
        if self._through_xla is None:
            return self._run(leaves), None
        return internals.answer(self._through_xla, leaves)

    def _trace(self, call: Callable[..., list[Any]], *leaves: Any) -> Any:
        inputs = [*self._constants, *leaves]
        return self._unflatten(call(*(inputs[i] for i, _ in self._readers)))

    def _run(self, leaves: Sequence[Any]) -> Any:
        inputs = [*self._constants, *leaves]
        arrays = tuple([read(inputs[i]) for i, read in self._readers])
        # The results of earlier calls that are dead give their memory back, for this one to use.
        internals.release_buffers()
        return self._unflatten(map(operator.call, self._writers, self.model.run(arrays)))


def _may_be_brief(jaxpr: Any, model: api.Model) -> bool:
    """Whether a custom call suits, if one run turns out brief. Without a `while`, all then are."""
    size = sum(math.prod(map(int, spec.shape)) * spec.dtype.itemsize for spec in model.outputs)
    return (
        size <= SMALL_BYTES
        and jax.devices() == jax.local_devices(backend="cpu")[:1]
        and all(aval.dtype != jax.dtypes.float0 for aval in (*jaxpr.in_avals, *jaxpr.out_avals))
        and "while" not in internals.primitives_in(jaxpr)
    )


def _reader(aval: Any) -> Convert:
    """Viewing a JAX array as a NumPy array waits until it is computed, and copies nothing."""
    if internals.holds_keys(aval):
        return lambda keys: np.asarray(internals.key_data(keys))
    if aval.dtype == jax.dtypes.float0:
        return lambda _: np.zeros(aval.shape, bool)
    return partial(np.asarray, dtype=aval.dtype)


def _writer(aval: Any) -> Convert:
    if aval.dtype == jax.dtypes.float0:
        return lambda _: np.zeros(aval.shape, aval.dtype)
    return internals.wrapper(aval)
