"""`tilewright cache`."""

from collections.abc import Sequence

import typer

from tilewright.cli.terminal import printable
from tilewright.runtime.cache import Cache, Entry

app = typer.Typer(help="Inspect or empty the compile cache.", no_args_is_help=True)


@app.command()
def info() -> None:
    """Show where the cache is and how full it is."""
    cache = Cache.from_environment()
    print(f"folder   {printable(str(cache.folder))}")
    print(f"holds    {_contents(cache.entries())}")
    print(f"limit    {_size(cache.limit)}")


@app.command()
def clear() -> None:
    """Remove the compiled models. Other files in the folder stay."""
    print(f"removed {_contents(Cache.from_environment().clear())}")


def _contents(entries: Sequence[Entry]) -> str:
    noun = "entry" if len(entries) == 1 else "entries"
    return f"{len(entries)} {noun}, {_size(sum(entry.size for entry in entries))}"


def _size(count: int) -> str:
    from rich.filesize import decimal

    return decimal(count)
