"""Decides, for each call, between compiled code and JAX's own."""

import threading
import warnings
from collections.abc import Callable
from functools import partial, update_wrapper
from types import MethodType
from typing import Any

import jax

from tilewright.errors import UnsupportedError
from tilewright.jax.executable import Executable
from tilewright.jax.internals import (
    ArrayImpl,
    argument_parser,
    at_top_level,
    jit_disabled,
    settings,
)

_COMPILER_OPTIONS = ("threads", "fast_math", "precision", "cache")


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
        self._parse = argument_parser(jitted)
        self._executables: dict[object, Executable | None] = {}
        self._lock = threading.RLock()
        self._warned = False

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if not at_top_level() or jit_disabled.value:
            return self._jitted(*args, **kwargs)
        try:
            structure, leaves = self._parse(args, kwargs)
            types = [x.aval if type(x) is ArrayImpl else jax.typeof(x) for x in leaves]
            key = (structure, settings(), *types)
            executable = self._executables[key]
        except KeyError:
            executable = self._compile(key, args, kwargs)
        except (TypeError, ValueError):
            executable = None  # JAX explains what is wrong with the arguments.
        return self._jitted(*args, **kwargs) if executable is None else executable(leaves)

    def _compile(self, key: object, args: Any, kwargs: Any) -> Executable | None:
        with self._lock:
            if key not in self._executables:
                traced = self._jitted.trace(*args, **kwargs)
                try:
                    self._executables[key] = Executable(traced, self._options)
                except UnsupportedError as error:
                    self._executables[key] = None
                    self._warn(f"{traced.fun_name} runs through jax.jit: {error}")
            return self._executables[key]

    def _warn(self, message: str) -> None:
        if not self._warned:
            self._warned = True
            warnings.warn(message, FallbackWarning, stacklevel=4)

    def clear_cache(self) -> None:
        self._executables.clear()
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
