"""The compile cache: a folder of artifacts, each named by the hash of all that it depends on.

It needs no locks. An entry appears by an atomic rename, is checked whenever it is read, and stays
mapped for those who use it after it is removed. A cache that does not work is only a slow one.
"""

import contextlib
import os
import re
import stat
import time
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from tilewright.errors import ArtifactError, InputError
from tilewright.runtime.artifact import MAGIC, Artifact, read_artifact, write_artifact
from tilewright.runtime.files import PARTIAL_SUFFIX

DEFAULT_LIMIT = 10 * 1024**3
ABANDONED_SECONDS = 3600
"""A partial file that is this old has lost its writer."""

_KEY = "cache:key"
"""An entry's metadata holds its key, in case the file is renamed."""
_OURS = rf"tilewright-[0-9a-f]{{32}}\.twm(\.[0-9a-f]{{16}}{re.escape(PARTIAL_SUFFIX)})?"


class Entry(NamedTuple):
    path: Path
    size: int
    used: float

    @property
    def is_partial(self) -> bool:
        return self.path.suffix == PARTIAL_SUFFIX


class Cache(NamedTuple):
    folder: Path
    limit: int = DEFAULT_LIMIT
    """In bytes. The entries that were used longest ago make way for a new one."""

    @staticmethod
    def from_environment() -> "Cache":
        # To import platformdirs for this would add a tenth to a small model's start.
        caches = os.environ.get("XDG_CACHE_HOME", "")
        default = os.path.join(caches if os.path.isabs(caches) else "~/.cache", "tilewright")
        folder = os.environ.get("TILEWRIGHT_CACHE_DIR") or default
        return Cache(Path(os.path.expanduser(folder)), _limit())

    def fetch(self, key: str) -> Artifact | None:
        path = self._path(key)
        try:
            if not _is_private(path.lstat()):
                return None
            artifact = read_artifact(path)
        except (OSError, ArtifactError):
            return None
        metadata = dict(artifact.metadata)
        if metadata.pop(_KEY, None) != key:
            return None
        with contextlib.suppress(OSError):
            os.utime(path)
        return replace(artifact, metadata=metadata)

    def store(self, key: str, artifact: Artifact) -> None:
        """The key must change with the compiler."""
        size = len(artifact.code) + len(artifact.weights)
        if size > self.limit:
            return
        metadata = {**artifact.metadata, _KEY: key}
        with contextlib.suppress(OSError, ArtifactError):
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._shrink(self.limit - size)
            write_artifact(replace(artifact, metadata=metadata), self._path(key), private=True)
            self._shrink(self.limit)

    def entries(self) -> list[Entry]:
        """The files that the cache wrote, from the least recently used. Others are not listed."""
        found = []
        with contextlib.suppress(OSError):
            for name in filter(re.compile(_OURS).fullmatch, os.listdir(self.folder)):
                with contextlib.suppress(OSError):
                    path = self.folder / name
                    if _is_private(status := path.lstat()) and _may_be_artifact(path):
                        found.append(Entry(path, status.st_size, status.st_mtime))
        return sorted(found, key=lambda entry: entry.used)

    def clear(self) -> list[Entry]:
        """Remove every entry, and return them."""
        entries = self.entries()
        try:
            for entry in entries:
                entry.path.unlink(missing_ok=True)
        except OSError as error:
            raise ArtifactError(f"cannot remove {error.filename}: {error.strerror}") from None
        return entries

    def _shrink(self, limit: int) -> None:
        entries = self.entries()
        total = sum(entry.size for entry in entries)
        for entry in entries:
            if total > limit or (entry.is_partial and entry.used < time.time() - ABANDONED_SECONDS):
                entry.path.unlink(missing_ok=True)
                total -= entry.size

    def _path(self, key: str) -> Path:
        return self.folder / f"tilewright-{key}.twm"


def _is_private(status: os.stat_result) -> bool:
    """An entry is native code, so one that another user could have written is not run."""
    is_shared = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    return stat.S_ISREG(status.st_mode) and status.st_uid == os.geteuid() and not is_shared


def _may_be_artifact(path: Path) -> bool:
    with path.open("rb") as file:
        return MAGIC.startswith(file.read(len(MAGIC)))


def _limit() -> int:
    text = os.environ.get("TILEWRIGHT_CACHE_LIMIT", "").strip()
    if not text:
        return DEFAULT_LIMIT
    if not (match := re.fullmatch(r"([0-9]{1,18}) ?([KMGT]?)(?:I?B)?", text.upper())):
        raise InputError(f"TILEWRIGHT_CACHE_LIMIT: expected a size such as 500M, found {text!r}")
    return int(match[1]) << 10 * " KMGT".index(match[2] or " ")
