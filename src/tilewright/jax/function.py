"""Decides, for each call, between compiled code and JAX's own."""

import threading
import warnings
from collections.abc import Callable
from functools import partial, update_wrapper
from operator import attrgetter
from types import MethodType
from typing import Any

import jax
import numpy as np

from tilewright.errors import UnsupportedError
from tilewright.jax import internals
from tilewright.jax.executable import Executable
from tilewright.jax.internals import Answer, ArrayImpl, at_top_level, jit_disabled, settings

_COMPILER_OPTIONS = ("threads", "fast_math", "precision", "cache")
_UNSEEN: Any = object()


def _type_of(leaf: Any) -> object:
    kind = type(leaf)
    if kind is ArrayImpl:
        return leaf.aval
    return (leaf.shape, leaf.dtype) if kind is np.ndarray else (kind, jax.typeof(leaf))


class FallbackWarning(UserWarning):
    """A function needs something that Tilewright refuses, so it runs through `jax.jit`."""


class Jitted:
    """What `jit` returns. `lower`, `trace` and `eval_shape` are those of `jax.jit`."""

    def __init__(self, function: Callable[..., Any], **options: Any) -> None:
        update_wrapper(self, function, updated=())
        self._given = dict(options)
        self._options = {name: options.pop(name) for name in _COMPILER_OPTIONS if name in options}
        jitted: Any = jax.jit(function, **options)
        self._jitted = jitted
        self.lower, self.trace, self.eval_shape = jitted.lower, jitted.trace, jitted.eval_shape
        self._parse = internals.argument_parser(jitted)
        self._dispatch = internals.dispatcher(jitted, self._answer)
        self._executables: dict[object, Executable | None] = {}
        self._programs: dict[object, Executable | None] = {}
        self._lock = threading.RLock()
        self._warned = False

    # A method would put a Python frame in the way of every call.
    __call__: Any = property(attrgetter("_dispatch"))

    def _answer(self, /, *args: Any, **kwargs: Any) -> Answer:
        if not at_top_level() or jit_disabled.value:
            return self._jitted(*args, **kwargs), None
        try:
            structure, leaves = self._parse(args, kwargs)
            key = (structure, settings(), *map(_type_of, leaves))
            executable = self._executables.get(key, _UNSEEN)
        except (TypeError, ValueError):
            executable = None  # JAX explains what is wrong with the arguments.
        if executable is _UNSEEN:
            executable = self._compile(key, args, kwargs)
        if executable is None:
            return self._jitted(*args, **kwargs), None
        return executable.answer(leaves)

    def _compile(self, key: object, args: Any, kwargs: Any) -> Executable | None:
        with self._lock:
            # Arrays from NumPy and from JAX have keys of their own, but trace to the same program.
            traced = self._jitted.trace(*args, **kwargs)
            program = (traced.jaxpr, traced.out_tree, settings())
            if program not in self._programs:
                try:
                    self._programs[program] = Executable(traced, self._options)
                except UnsupportedError as error:
                    self._programs[program] = None
                    self._warn(f"{traced.fun_name} runs through jax.jit: {error}")
            return self._executables.setdefault(key, self._programs[program])

    def _warn(self, message: str) -> None:
        if not self._warned:
            self._warned = True
            warnings.warn(message, FallbackWarning, stacklevel=4)

    def clear_cache(self) -> None:
        internals.forget(self._dispatch)
        self._executables.clear()
        self._programs.clear()
        self._jitted.clear_cache()

    def __get__(self, instance: object, owner: object = None) -> Callable[..., Any]:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(Jitted, **self._given), (vars(self)["__wrapped__"],)


def jit(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Compile `function` once for each signature. Also a decorator, with or without options.

    It takes the options of `jax.jit`, and `threads`, `fast_math`, `precision` and `cache` of
    `tilewright.compile`.
    """
    return partial(jit, **options) if function is None else Jitted(function, **options)
