"""Every use of jaxlib's private entry points for reading MLIR."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tilewright.errors import ParseError, UnsupportedError

try:
    from jaxlib.mlir import ir as _ir
    from jaxlib.mlir import passmanager
    from jaxlib.mlir._mlir_libs import _jax_mlir_ext
    from jaxlib.mlir.dialects import chlo, mhlo, sdy, stablehlo
except ImportError as error:
    raise UnsupportedError(
        "reading StableHLO needs jaxlib; install it with: pip install 'tilewright[jax]'"
    ) from error

ir: Any = _ir
_hlo: Any = stablehlo
_chlo: Any = chlo

STRUCTURED_ATTRIBUTES = {
    "stablehlo.conv": _hlo.ConvDimensionNumbers,
    "stablehlo.dot": _hlo.DotDimensionNumbers,
    "stablehlo.gather": _hlo.GatherDimensionNumbers,
    "stablehlo.scatter": _hlo.ScatterDimensionNumbers,
}


@contextmanager
def new_context() -> Iterator[None]:
    registry = ir.DialectRegistry()
    _jax_mlir_ext.register_dialects(registry)
    context = ir.Context()
    context.enable_multithreading(False)
    context.append_dialect_registry(registry)
    context.load_all_available_dialects()
    for register in (_hlo.register_dialect, _chlo.register_dialect):
        register(context)
    for dialect, name in ((sdy, "register_dialect"), (mhlo, "register_mhlo_dialect")):
        getattr(dialect, name)(context)
    # Ops of other dialects are then refused by name, with the rest that cannot be compiled.
    context.allow_unregistered_dialects = True
    with context, ir.Location.unknown():
        yield


def parse(source: str | bytes, filename: str) -> Any:
    """A verified module from text, bytecode or a portable artifact."""
    try:
        if isinstance(source, bytes) and b"StableHLO_v" in source[:32]:
            return _deserialize(source)
        return ir.Module.parse(source)
    except ir.MLIRError as error:
        raise ParseError(_describe(error.error_diagnostics, filename)) from None
    except ValueError as error:
        raise ParseError(f"{filename}: damaged portable artifact ({error})") from None


def _deserialize(artifact: bytes) -> Any:
    module = ir.Module.parse(artifact)
    _run(
        f"vhlo-to-version{{target={_hlo.get_current_version()}}},vhlo-legalize-to-stablehlo", module
    )
    return module


def _describe(diagnostics: list[Any], filename: str) -> str:
    if not diagnostics:
        return f"{filename}: not a StableHLO program"
    place = ir.Location.from_attr(diagnostics[0].location.attr)
    if isinstance(place, ir.FileLineColLoc) and place.start_line:
        filename = f"{filename}:{place.start_line}:{place.start_col}"
    return f"{filename}: {diagnostics[0].message}"


def expand_chlo(module: Any, filename: str) -> None:
    """Replace chlo ops by the StableHLO that defines them."""
    try:
        _run("func.func(chlo-legalize-to-stablehlo)", module)
    except ir.MLIRError as error:
        raise UnsupportedError(_describe(error.error_diagnostics, filename)) from None


def _run(passes: str, module: Any) -> None:
    _hlo.register_stablehlo_passes()
    passmanager.PassManager.parse(f"builtin.module({passes})").run(module.operation)


def bytecode(module: Any, notes: dict[str, str]) -> bytes:
    """The bytecode of a copy of `module` that has `notes` as string attributes."""
    with module.context, ir.Location.unknown():
        copy = module.operation.clone(ip=False)
        for name, text in notes.items():
            copy.attributes[name] = ir.StringAttr.get(text)
        output = io.BytesIO()
        copy.write_bytecode(output)
    return output.getvalue()


def kept_arguments(lowered: Any) -> list[int]:
    """The positions of the flattened arguments that a `Lowered` has not dropped as unused."""
    return sorted(lowered._lowering.compile_args["kept_var_idx"])
