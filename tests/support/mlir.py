"""Reads MLIR test programs, and checks text against IREE."""

import re
from pathlib import Path

import numpy as np
from iree.compiler import ir

from tests.support.programs import random_inputs
from tilewright.ir import dims
from tilewright.ir.interpreter import interpret
from tilewright.mlir import parse, print_module
from tilewright.transforms.entry import select_entry

PROGRAMS = {
    re.search(r"func\.func @(\w+)", text)[1]: text
    for path in sorted((Path(__file__).parents[1] / "mlir" / "programs").glob("*.mlir"))
    for text in path.read_text().split("// -----")
}


def through_iree(text, unregistered=False, **printing):
    """The text as IREE prints it, after it has parsed and verified it."""
    with ir.Context() as context:
        context.allow_unregistered_dialects = unregistered
        return ir.Module.parse(text).operation.get_asm(**printing)


def inputs_for(module, size=6):
    """Random inputs for the entry, in which every `?` is `size`."""
    module = select_entry(module)
    symbols = dims.symbols_of(*(n for a in module["main"].body.arguments for n in a.shape))
    return random_inputs(module, {symbol.name: size for symbol in symbols})


def evaluate(program, *inputs):
    module = parse(program) if isinstance(program, str) else program
    return interpret(select_entry(module), [np.asarray(x) for x in inputs])


def read_back(module):
    """The module after printing and parsing. A second round trip must change nothing."""
    again = parse(print_module(module, weights=True))
    text = print_module(again, weights=True)
    assert print_module(parse(text), weights=True) == text
    return again
