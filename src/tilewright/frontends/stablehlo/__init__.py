"""The StableHLO front end. Reading a program needs jaxlib, but importing this package does not."""

from tilewright.frontends.stablehlo.sources import is_stablehlo, jax_bytecode
from tilewright.ir.core import Module

__all__ = ["import_stablehlo", "is_stablehlo", "jax_bytecode"]


def import_stablehlo(
    source: str | bytes, filename: str = "<stablehlo>", function: str | None = None
) -> Module:
    """Text, bytecode or a portable artifact, as a module whose one function is `main`."""
    from tilewright.frontends.stablehlo.entry import import_program
    from tilewright.frontends.stablehlo.reader import read

    return import_program(read(source, filename), filename, function)
