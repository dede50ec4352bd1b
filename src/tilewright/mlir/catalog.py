"""Finds the IR's ops by reflection, so that a new one prints and parses with no code here."""

import importlib
import pkgutil
import re
from functools import cache
from types import ModuleType

from tilewright import ir
from tilewright.ir.core import Op
from tilewright.ir.dims import Symbol
from tilewright.ir.maps import LOOPS

DIALECT = "tilewright."


def op_name(kind: type[Op]) -> str:
    return DIALECT + re.sub(r"(?<!^)(?=[A-Z])", "_", kind.__name__).lower()


@cache
def op_kinds() -> dict[str, type[Op]]:
    members = (item for module in _modules() for item in vars(module).values())
    kinds = [item for item in members if isinstance(item, type) and issubclass(item, Op)]
    return {op_name(kind): kind for kind in kinds if kind is not Op}


@cache
def builtin_symbols() -> dict[str, Symbol]:
    """The symbols that a file uses without declaring them, by name."""
    members = (item for module in _modules() for item in vars(module).values())
    return {item.name: item for item in (*LOOPS, *members) if isinstance(item, Symbol)}


def _modules() -> list[ModuleType]:
    found = pkgutil.iter_modules(ir.__path__, f"{ir.__name__}.")
    return [importlib.import_module(module.name) for module in found if not module.ispkg]
