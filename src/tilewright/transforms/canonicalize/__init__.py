"""Local simplifications that are always worth making. Each rule's output is simplified in turn."""

from dataclasses import replace

from tilewright.ir.core import Block, Module
from tilewright.transforms.canonicalize.folder import Folder
from tilewright.transforms.canonicalize.results import drop_unused_results


def canonicalize(module: Module) -> Module:
    functions = (f.with_body(canonicalize_block(f.body)) for f in module.functions)
    return replace(module, functions=tuple(functions))


def canonicalize_block(block: Block) -> Block:
    block = Folder().walk(block)
    trimmed = drop_unused_results(block)
    return block if trimmed is block else Folder().walk(trimmed)
