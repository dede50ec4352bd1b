"""Gives each `--input`, `--output` or `--expected-output` to a port, and reads or makes arrays."""

import io
import os
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from tilewright.cli.literals import LITERAL, is_float, parse_literal
from tilewright.cli.terminal import writing
from tilewright.errors import InputError
from tilewright.runtime.files import reading
from tilewright.runtime.memory import Array
from tilewright.runtime.signature import TensorSpec

MADE_UP_SIZE = 128
"""For a dynamic dimension, unless it is the first of several: that one is a batch of 1."""
SKIPPED = ("", "(ignored)")

_NPY, _ZIP = b"\x93NUMPY", b"PK"


def assign(texts: Sequence[str], specs: Sequence[TensorSpec], what: str) -> dict[int, str]:
    """The text for each port, by position. Those without a name go to the other ports, in order."""
    names = [spec.name for spec in specs]
    assigned: dict[int, str] = {}
    unnamed = []
    for text in texts:
        prefixes = [name for name in names if text.startswith(f"{name}=")]
        if prefixes:
            name = max(prefixes, key=len)
            if names.index(name) in assigned:
                raise InputError(f"{what} {name!r} is given twice")
            assigned[names.index(name)] = text[len(name) + 1 :]
            continue
        name, _, rest = text.partition("=")
        is_value = text.startswith("@") or LITERAL.fullmatch(text)
        if not is_value and (rest.startswith("@") or LITERAL.fullmatch(rest)):
            raise InputError(f"unknown {what} {name!r}: the model has {names}")
        unnamed.append(text)
    free = [position for position in range(len(specs)) if position not in assigned]
    if len(unnamed) > len(free):
        raise InputError(
            f"the model has {len(specs)} {what}(s), {names}, but {len(texts)} are given"
        )
    return assigned | dict(zip(free, unnamed, strict=False))


def is_archive(text: str) -> bool:
    return text.startswith("@") and text.lower().endswith(".npz")


def read_tensors(
    texts: Sequence[str] | None, specs: Sequence[TensorSpec], what: str = "input"
) -> dict[int, Array]:
    """An .npz file stands for each of its arrays: by name, or in order if NumPy named them."""
    loaded: dict[str, Array] = {}
    expanded = []
    for text in texts or ():
        if not is_archive(text):
            expanded.append(text)
            continue
        for name, array in _load(text[1:]).items():
            loaded[f"{text}[{name}]"] = array
            is_named = not name.startswith("arr_") or any(spec.name == name for spec in specs)
            expanded.append(f"{name}=" * is_named + f"{text}[{name}]")
    arrays = {}
    for position, text in assign(expanded, specs, what).items():
        spec = specs[position]
        try:
            if text not in SKIPPED:
                array = loaded[text] if text in loaded else _read(text, spec)
                # An .npy file has no name for bfloat16 or int4, and holds them as plain bytes.
                is_raw = (
                    array.dtype == np.dtype(f"V{spec.dtype.itemsize}") and spec.dtype.kind == "V"
                )
                arrays[position] = array.view(spec.dtype) if is_raw else array
        except InputError as error:
            raise InputError(f"{what} {spec.name!r}: {error}") from None
    return arrays


def by_name(arrays: Mapping[int, Array], specs: Sequence[TensorSpec]) -> dict[str, Array]:
    return {specs[position].name: array for position, array in arrays.items()}


def make_up(given: Mapping[int, Array], specs: Sequence[TensorSpec]) -> list[Array]:
    """All the inputs. Floats are seeded normal values, and integers are 1, for ids and masks."""
    sizes = {
        name: size
        for position, array in given.items()
        for name, size in zip(specs[position].shape, array.shape, strict=False)
        if name != "?"
    }
    rng = np.random.default_rng(0)

    def shape_of(spec: TensorSpec) -> Iterator[int]:
        for axis, size in enumerate(spec.shape):
            guess = 1 if axis == 0 and len(spec.shape) > 1 else MADE_UP_SIZE
            yield size if isinstance(size, int) else sizes.setdefault(size, guess)
            sizes.pop("?", None)

    def invent(spec: TensorSpec) -> Array:
        shape = tuple(shape_of(spec))
        if is_float(spec.dtype):
            return rng.standard_normal(shape, np.float32).astype(spec.dtype, copy=False)
        return np.ones(shape, spec.dtype)

    return [given[i] if i in given else invent(spec) for i, spec in enumerate(specs)]


def save_archive(path: Path, arrays: Mapping[str, Array]) -> None:
    """As `numpy.savez`, for which some names are taken."""
    with writing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def _read(text: str, spec: TensorSpec) -> Array:
    if not text.startswith("@"):
        try:
            return parse_literal(text, spec.dtype)
        except InputError as error:
            raise InputError(f"{error}, in {text[:80]!r}") from None
    arrays = _load(text[1:])
    if spec.name not in arrays and len(arrays) != 1:
        raise InputError(f"{text[1:]} holds {list(arrays)}")
    return arrays[spec.name] if spec.name in arrays else next(iter(arrays.values()))


def _load(path: str) -> dict[str, Array]:
    with reading(os.path.expanduser(path), InputError) as file:
        source = file if file.seekable() else io.BytesIO(file.read())
        start = source.read(len(_NPY))
        if not start.startswith((_NPY, _ZIP)):
            raise InputError(f"{path} is not an .npy or .npz file")
        source.seek(0)
        try:
            content = np.load(source, allow_pickle=False)
            arrays = {"arr_0": content} if start == _NPY else dict(content)
        # NumPy evaluates the header and zipfile has several codecs, so damage may raise anything.
        except Exception as e:
            reason = "it holds Python objects" if "allow_pickle" in str(e) else e
            raise InputError(f"cannot read {path}: {reason}") from None
    if not all(isinstance(array, np.ndarray) for array in arrays.values()):
        raise InputError(f"{path} is a zip archive, but not of NumPy arrays")
    return arrays
