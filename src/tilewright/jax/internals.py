"""The private parts of JAX that a call needs. The public ways cost ten times as much or more."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
from jax._src import config, core, jaxpr_util, tree_util
from jax._src.interpreters import pxla
from jax._src.random.prng import PRNGKeyArray
from jaxlib import _jax

ArrayImpl: Any = _jax.ArrayImpl
Answer = tuple[Any, ...]
"""A call's result, and what lets jaxlib make the next such call without Python, or None."""
at_top_level: Callable[[], bool] = core.trace_ctx.is_top_level
"""Whether no transformation is tracing."""
settings: Callable[[], Any] = config.trace_context
"""The part of JAX's configuration that changes what a function lowers to."""
jit_disabled: Any = config.disable_jit
release_buffers: Callable[[], None] = _jax.collect_garbage
"""JAX holds on to the memory of a dead array until this runs."""


def argument_parser(jitted: Any) -> Callable[..., tuple[Any, Sequence[Any]]]:
    """From `args` and `kwargs` to a hashable structure, statics included, and the other leaves."""
    info, registry = jitted._jit_info, jax.tree_util.default_registry
    numbers, names = list(info.static_argnums), list(info.static_argnames)
    parse: Any = _jax.jax_jit.parse_arguments

    def parser(args: Any, kwargs: Any) -> Any:
        return parse(args, tuple(kwargs.values()), tuple(kwargs), numbers, names, registry)

    return parser


def dispatcher(jitted: Any, miss: Callable[..., Answer]) -> Any:
    """jaxlib's C++ dispatch for the arguments of `jitted`, which asks `miss` when it cannot run."""
    info, make = jitted._jit_info, _jax.pjit
    return make(
        "tilewright.jax.jit",
        jitted,
        miss,
        info.static_argnums,
        info.static_argnames,
        pxla.JitGlobalCppCacheKeys(),
        tree_util.dispatch_registry,
        pxla.cc_shard_arg,
    )


def forget(dispatch: Any) -> None:
    dispatch._clear_cache()


def answer(jitted: Any, leaves: Sequence[Any]) -> Answer:
    return tuple(jitted._cache_miss(*leaves))


def primitives_in(jaxpr: Any) -> set[str]:
    equations = jaxpr_util.all_eqns(jaxpr.jaxpr, revisit_inner_jaxprs=False)
    return {equation.primitive.name for _, equation in equations}


def hoisted_constants(lowered: Any) -> list[Any]:
    """Closed-over arrays that the module takes ahead of the function's own arguments."""
    return list(lowered._lowering.const_args)


def holds_keys(aval: Any) -> bool:
    return bool(jax.numpy.issubdtype(aval.dtype, jax.dtypes.prng_key))


def key_data(keys: Any) -> Any:
    return keys._base_array


def wrapper(aval: Any) -> Callable[[Any], Any]:
    """Makes a JAX array of this type that shares the memory of an aligned NumPy array."""
    if holds_keys(aval):
        keys, data = partial(PRNGKeyArray, aval.dtype._impl), wrapper(core.physical_aval(aval))
        return lambda array: keys(data(array))
    devices = jax.local_devices(backend="cpu")[:1]
    sharding, put = jax.sharding.SingleDeviceSharding(devices[0]), _jax.batched_device_put
    return lambda array: put(aval, sharding, [array], devices, False)
