"""Recognises StableHLO, and reduces JAX's objects to bytes. Importing this needs no jaxlib."""

import json
import re
import sys
from dataclasses import asdict, dataclass
from itertools import accumulate
from typing import Any

from tilewright.errors import UnsupportedError

SIGNATURE = "tilewright.signature"
"""The module attribute that holds what only the JAX object knew: a list of `Argument`s."""

_BYTECODE = b"ML\xefR"
_COMMENT_OR_STRING = rb'//[^\n]*|"(?:[^"\\\n]++|\\.)*+"?'
"""A string need not be closed, or each quote in an open one would start the search again."""
_TOKENS = re.compile(rb'"?\b((?:stablehlo|chlo|mhlo|vhlo)\.\w)|' + _COMMENT_OR_STRING)
_BRACKETS = {**dict.fromkeys(b"([{<", 1), **dict.fromkeys(b")]}>", -1)}


@dataclass(frozen=True, slots=True)
class Argument:
    name: str
    shape: list[int | str]
    dtype: str
    kept: bool = True
    """Whether the module takes it. JAX drops the arguments that a function does not use."""
    fixed: int | None = None
    """The value of an argument that the caller does not pass."""


def is_stablehlo(content: bytes) -> bool:
    """Whether a file holds MLIR bytecode, or text that uses StableHLO."""
    if content.startswith(_BYTECODE):
        return True
    return b"hlo." in content and any(match[1] for match in _TOKENS.finditer(content))


def bracket_depth(content: bytes) -> int:
    """How deeply the brackets of a text nest. Bytecode has none."""
    if content.startswith(_BYTECODE):
        return 0
    code = re.sub(_COMMENT_OR_STRING, b"", content).replace(b"->", b"")
    brackets = code.translate(None, bytes(set(range(256)) - _BRACKETS.keys()))
    return max(accumulate(map(_BRACKETS.__getitem__, brackets)), default=0)


def jax_bytecode(source: object) -> bytes | None:
    """A JAX `Lowered` or `Exported` as MLIR bytecode, or None for any other object."""
    jax = sys.modules.get("jax")
    if jax is None:
        return None
    if isinstance(source, jax.stages.Lowered):
        return _lowered(jax, source)
    return _exported(jax, source) if isinstance(source, jax.export.Exported) else None


def _lowered(jax: Any, lowered: Any) -> bytes:
    from tilewright.frontends.stablehlo import bindings

    avals = jax.tree.leaves(lowered.in_avals)
    arguments = _arguments(jax, avals, bindings.kept_arguments(lowered))
    return bindings.bytecode(lowered.compiler_ir("stablehlo"), _notes(arguments))


def _exported(jax: Any, exported: Any) -> bytes:
    from tilewright.frontends.stablehlo import bindings

    arguments = _arguments(jax, exported.in_avals, exported.module_kept_var_idx)
    if len(platforms := exported.platforms) > 1:
        index = platforms.index("cpu") if "cpu" in platforms else 0
        arguments.insert(0, Argument("platform", [], "int32", fixed=index))
    if exported.nr_devices != 1:
        raise UnsupportedError(f"{exported.fun_name} is exported for {exported.nr_devices} devices")
    with bindings.new_context():
        module = bindings.parse(bytes(exported.mlir_module_serialized), exported.fun_name)
        return bindings.bytecode(module, _notes(arguments))


def _arguments(jax: Any, avals: Any, kept: Any) -> list[Argument]:
    arguments, positions = [], set(kept)
    for position, aval in enumerate(avals):
        if jax.dtypes.issubdtype(aval.dtype, jax.dtypes.prng_key):
            key = jax.ShapeDtypeStruct(aval.shape, aval.dtype)
            aval = jax.eval_shape(jax.random.key_data, key)
        shape: list[int | str] = [n if isinstance(n, int) else str(n) for n in aval.shape]
        arguments.append(Argument(f"arg{position}", shape, aval.dtype.name, position in positions))
    return arguments


def _notes(arguments: list[Argument]) -> dict[str, str]:
    return {SIGNATURE: json.dumps([asdict(argument) for argument in arguments])}
