"""Reading and writing files with care."""

import contextlib
import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import xxhash

from tilewright.errors import Error

PARTIAL_SUFFIX = ".partial"
SNIFFED_BYTES = 512
"""How much of a file is enough to tell what it is."""
_CHUNK = 256 * 1024

_IMPOSTORS = {
    b"version https://git-lfs": "a Git LFS pointer; fetch the real file with `git lfs pull`",
    **dict.fromkeys(
        (b"<!doctype html", b"<html", b"<head", b"<!--"),
        "an HTML page; download the raw file, not the page that shows it",
    ),
    **dict.fromkeys(
        (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"),
        "a Python pickle, perhaps a PyTorch checkpoint",
    ),
    b"<?xml": "an XML document, perhaps a server's error message",
    b"pk\x03\x04": "a zip archive, perhaps a PyTorch checkpoint",
    b"\x1f\x8b": "a gzip archive; unpack it first",
    b"\x93numpy": "a NumPy array",
    b"gguf": "a GGUF file",
    b"\x89hdf": "an HDF5 file",
}


@contextlib.contextmanager
def reading(path: str | os.PathLike[str], refusal: type[Error]) -> Iterator[BinaryIO]:
    """Open a file, turning what the system reports into a `refusal` that names it."""
    if "\0" in os.fspath(path):
        raise refusal(f"cannot read {os.fspath(path)[:200]!r}: a path cannot hold a null byte")
    try:
        with open(path, "rb") as file:
            yield file
    except OSError as error:
        raise refusal(f"cannot read {os.fspath(path)[:1000]}: {error.strerror or error}") from None


def refuse_impostor(start: bytes, name: str, refusal: type[Error]) -> None:
    """Name the things that are often saved in place of a model, given a file's first bytes."""
    if not start:
        raise refusal(f"{name} is empty")
    text = start.removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    for prefix, description in _IMPOSTORS.items():
        if text.startswith(prefix):
            raise refusal(f"{name} is not a model: it is {description}")


def digest_rest(file: BinaryIO) -> bytes:
    """The hash of what is left to read. Unlike mapping the file, this adds nothing to the RSS."""
    digest, chunk = xxhash.xxh3_128(), memoryview(bytearray(_CHUNK))
    while count := file.readinto(chunk):  # type: ignore[attr-defined]
        digest.update(chunk[:count])
    return digest.digest()


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str], private: bool = False) -> Iterator[BinaryIO]:
    """Write a file that takes the place of `path` only once it is complete.

    A `private` one is for the cache: only its owner reads it, and it need not survive a power cut.
    """
    if not private and os.path.exists(path) and not stat.S_ISREG(os.stat(path).st_mode):
        with open(path, "wb") as device:
            yield device
        return
    final = Path(path if private else os.path.realpath(path))
    partial = final.with_name(f"{final.name[:56]}.{os.urandom(8).hex()}{PARTIAL_SUFFIX}")
    mode = 0o600 if private else 0o666
    try:
        with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            yield file
            if not private:
                file.flush()
                os.fsync(file.fileno())
        if not private and final.exists():
            partial.chmod(stat.S_IMODE(final.stat().st_mode))
        partial.replace(final)
    except BaseException:
        with contextlib.suppress(OSError):
            partial.unlink()
        raise
