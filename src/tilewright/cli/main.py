"""The commands, and the exit status: 1 for a refusal or a mismatch, 2 for wrong usage."""

import gc
import os
import signal
import sys
from typing import Annotated

import typer

import tilewright
from tilewright.cli import cache
from tilewright.cli.bench import bench
from tilewright.cli.compile import compile_model
from tilewright.cli.opt import opt
from tilewright.cli.profile import profile
from tilewright.cli.run import run
from tilewright.cli.terminal import printable
from tilewright.errors import Error

_SIGNALLED = 128

app = typer.Typer(
    name="tilewright",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command("compile")(compile_model)
app.command()(run)
app.command()(bench)
app.command()(profile)
app.command()(opt)
app.add_typer(cache.app, name="cache")


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"tilewright {tilewright.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    """Compile tensor programs to fast native code for CPUs."""


def main(arguments: list[str] | None = None) -> None:
    """Without `arguments`, the process is the command's own."""
    if arguments is not None:
        return _run(arguments)
    # Unwinding removes a half-written output, which the default action would leave behind.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(_SIGNALLED + number))
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    try:
        return _run(sys.argv[1:])
    except SystemExit as stop:
        if isinstance(stop.code, int) and stop.code > _SIGNALLED:
            # A normal exit would wait for LLVM.
            os._exit(stop.code)
        # To collect the compiler's garbage now would be a waste.
        gc.freeze()
        raise


def _run(arguments: list[str]) -> None:
    try:
        try:
            app(arguments, prog_name="tilewright")
        finally:
            sys.stdout.flush()
    except (Error, MemoryError) as error:
        lines = (str(error) or "out of memory").replace("\t", " ").split("\n")
        print("error:", "\n".join(map(printable, lines)), file=sys.stderr)
        sys.exit(1)
    except OSError as error:
        # Python flushes once more as it exits, and would report the same failure again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):
            print("error:", printable(str(error)), file=sys.stderr)
        sys.exit(1)
