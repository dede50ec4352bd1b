"""What the commands show and write: progress, plain text and whole files."""

import json
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from tilewright.errors import InputError
from tilewright.runtime.files import replacing


def printable(text: str) -> str:
    """Names come from models, so none may move the cursor or start a line."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def duration(seconds: float) -> str:
    for unit, size in (("s", 1), ("ms", 1e-3)):
        if seconds >= 0.9995 * size:
            return f"{seconds / size:.{3 if seconds < 999 else 6}g} {unit}"
    return f"{seconds * 1e6:.3g} µs"


@contextmanager
def progress(title: str, shown: bool = True) -> Iterator[Callable[..., None]]:
    """A spinner with the time so far, on a terminal. Yields a function that names the step."""
    if not (shown and sys.stderr.isatty()):
        yield lambda *_: None
        return
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    columns = SpinnerColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
    with Progress(
        *columns,
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        refresh_per_second=4,
    ) as display:
        task = display.add_task(printable(title))
        yield lambda step, *_: display.update(task, description=printable(f"{title}: {step}"))


def check_destination(path: Path, source: Path) -> None:
    """Refuses before the work, rather than after it."""
    if os.path.isdir(path):
        raise InputError(f"cannot write {path}: it is a folder")
    if not os.path.isdir(path.parent):
        raise InputError(f"cannot write {path}: there is no folder {path.parent}")
    if os.path.exists(path) and os.path.exists(source) and path.samefile(source):
        raise InputError(f"cannot write {path}: it is the model")


@contextmanager
def writing(path: Path) -> Iterator[BinaryIO]:
    """A file that appears whole or not at all."""
    try:
        with replacing(path) as file:
            yield file
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from None


def write_output(path: Path | None, text: str) -> None:
    """To standard output if there is no path, or if it is `-`."""
    if path is None or str(path) == "-":
        sys.stdout.write(text)
        return
    with writing(path) as file:
        file.write(text.encode(errors="backslashreplace"))


def print_json(content: Any) -> None:
    """JSON has no NaN or infinity, so they become null."""
    plain = json.loads(json.dumps(content), parse_constant=lambda _: None)
    print(json.dumps(plain, indent=2))
