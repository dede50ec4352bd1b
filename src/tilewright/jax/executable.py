"""One signature of a function, compiled: takes its leaves, and returns its result."""

import copy
import operator
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np

from tilewright import api
from tilewright.errors import UnsupportedError
from tilewright.frontends.stablehlo import bindings
from tilewright.jax import internals

Convert = Callable[[Any], Any]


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
        self._avals, self._is_plain = avals, False
        self._writers = [_writer(aval) for aval in traced.jaxpr.out_avals]
        self._unflatten = traced.out_tree.unflatten
        self._is_leaf = jax.tree_util.treedef_is_leaf(traced.out_tree) and len(self._writers) == 1

    def specialized(self, leaves: Sequence[Any]) -> "Executable":
        """A copy for leaves of these classes and dtypes, which converts none if it need not."""
        variant = copy.copy(self)
        whole = not self._constants and len(self._readers) == len(leaves)
        variant._is_plain = whole and all(map(_has_type, leaves, self._avals))
        return variant

    def run(self, leaves: Sequence[Any]) -> Any:
        if self._is_plain:
            arrays = tuple(map(np.asarray, leaves))
        else:
            leaves = [*self._constants, *leaves]
            arrays = tuple([read(leaves[i]) for i, read in self._readers])
        # The results of earlier calls that are dead give their memory back, for this one to use.
        internals.release_buffers()
        results = self.model.run(arrays)
        if self._is_leaf:
            return self._writers[0](results[0])
        return self._unflatten(map(operator.call, self._writers, results))


def _has_type(leaf: Any, aval: Any) -> bool:
    return type(leaf) in internals.ARRAYS and leaf.dtype == aval.dtype != jax.dtypes.float0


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
