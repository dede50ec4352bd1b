"""How types, numbers, strings and expressions are written."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from tilewright.ir.core import Origin
from tilewright.ir.dims import Apply, Atom, Dim, Symbol, terms_of
from tilewright.ir.maps import Map
from tilewright.ir.types import (
    I1,
    Array,
    BufferType,
    Encoding,
    Scalar,
    TensorType,
    Type,
    VectorType,
)

ROLES = ("lhs", "rhs", "result")


def commas(parts: Iterable[object]) -> str:
    return ", ".join(map(str, parts))


def string(text: str) -> str:
    def escape(match: re.Match[str]) -> str:
        return "".join(f"\\{byte:02X}" for byte in match[0].encode(errors="surrogatepass"))

    return '"' + re.sub(r"[^ !#-\[\]-~]", escape, text) + '"'


def identifier(text: str) -> str:
    """The name of a function or an attribute, in quotes if it needs them."""
    return text if re.fullmatch(r"[A-Za-z_][\w.$]*", text, re.ASCII) else string(text)


def dictionary(entries: Mapping[str, str]) -> str:
    """The entries in braces after a space, or nothing if there are none."""
    parts = [
        identifier(k) + ("" if text == "unit" else f" = {text}") for k, text in entries.items()
    ]
    return f" {{{commas(parts)}}}" if parts else ""


def location(origin: Origin) -> str:
    parts = [string(at.name) + (f":{at.line}:{at.column}" if at.line else "") for at in origin]
    return f" loc({parts[0]})" if len(parts) == 1 else f" loc(fused[{commas(parts)}])"


def expression(dim: Dim, name: Callable[[Atom], str | None]) -> str:
    """Affine syntax, extended with `min` and `max`. `name` may stand in for any atom."""

    def spell(atom: Atom, alone: bool) -> str:
        if (text := name(atom)) is not None:
            return text
        assert isinstance(atom, Apply)
        sides = [expression(side, name) for side in (atom.left, atom.right)]
        if atom.operation in ("min", "max"):
            return f"{atom.operation}({commas(sides)})"
        left, right = (f"({side})" if " " in side else side for side in sides)
        text = f"{left} {atom.operation} {right}"
        return text if alone else f"({text})"

    text = ""
    for atoms, scale in terms_of(dim):
        parts = [spell(atom, len(atoms) == 1 and scale == 1) for atom in atoms]
        parts += [str(abs(scale))] * (abs(scale) != 1 or not atoms)
        text += (" - " if scale < 0 else " + ") + " * ".join(parts)
    return ("-" if text.startswith(" -") else "") + text[3:] if text else "0"


def affine_map(loops: int, indices: Map) -> str:
    results = (expression(i, lambda a: a.name if isinstance(a, Symbol) else None) for i in indices)
    return f"affine_map<({commas(f'd{i}' for i in range(loops))}) -> ({commas(results)})>"


def type_text(type_: Type, encoding: Callable[[Encoding], str]) -> str:
    match type_:
        case TensorType(shape, element):
            sizes = "".join(f"{size}x" if isinstance(size, int) else "?x" for size in shape)
            suffix = "" if type_.encoding is None else f", {encoding(type_.encoding)}"
            return f"tensor<{sizes}{element}{suffix}>"
        case VectorType(lanes, element):
            return f"vector<{lanes}x{element}>"
        case BufferType(element):
            return f"memref<?x{element}>"
    return str(type_)


def encoding_text(encoding: Encoding, maps: Sequence[str]) -> str:
    signs = (*encoding.unsigned, False)
    elements = ("u" * sign + str(e) for e, sign in zip(encoding.elements, signs, strict=True))
    return (
        f"#iree_encoding.encoding<operand_index = {ROLES.index(encoding.role)} : index, "
        f"op_type = matmul, element_types = [{commas(elements)}], "
        f"user_indexing_maps = [{commas(maps)}]>"
    )


def number(value: Array, element: Scalar) -> str:
    """One element, spelled so that it reads back to the same bits."""
    if element is I1:
        return "true" if value else "false"
    if not element.is_float:
        return str(int(value))
    if not np.isfinite(value):
        return f"0x{int(value.view(f'u{element.bytes}')):0{2 * element.bytes}X}"
    text = repr(float(str(value)))
    if np.asarray(float(text)).astype(value.dtype) != value:
        text = repr(float(value))
    return text if "." in text else text.replace("e", ".0e")


def dense(array: Array, element: Scalar) -> str:
    def nested(part: Array) -> str:
        return f"[{commas(map(nested, part))}]" if part.ndim else number(part, element)

    if array.size == 0:
        return "dense<>"
    first = array.reshape(-1)[0]
    splat = array.tobytes() == first.tobytes() * array.size
    return f"dense<{nested(first if splat else array)}>"
