"""Drops the results of generics that nothing uses."""

from dataclasses import replace

from tilewright.ir.clone import count_uses
from tilewright.ir.core import Block, Op
from tilewright.ir.rewrite import Rewrite, Rewriter, prune, rewrite_block
from tilewright.ir.tensor import Generic


def drop_unused_results(block: Block) -> Block:
    uses = count_uses(block)
    generics = (op for op in block.walk() if isinstance(op, Generic))
    if all(uses[result] for op in generics for result in op.results):
        return block
    return rewrite_block(block, _drop)


def _drop(b: Rewriter, op: Op) -> Rewrite:
    if not isinstance(op, Generic):
        return None
    outputs = op.body.arguments[op.input_count :]
    kept: list[int] = []
    needed = [i for i, result in enumerate(op.results) if b.uses(result)]
    body = op.body
    # A result that is not used outside may still guide another, as the maximum does an argmax.
    while kept != needed:
        kept = needed
        body = prune(replace(op.body, results=tuple(op.body.results[i] for i in kept)))
        read = count_uses(body)
        needed = [i for i, output in enumerate(outputs) if i in kept or read[output]]
    if len(kept) in (0, len(op.types)):
        return None
    positions = [*range(op.input_count), *(op.input_count + i for i in kept)]
    trimmed = replace(
        op,
        operands=tuple(op.operands[p] for p in positions),
        types=tuple(op.types[i] for i in kept),
        maps=tuple(op.maps[p] for p in positions),
        body=replace(body, arguments=tuple(body.arguments[p] for p in positions)),
    )
    results = dict(zip(kept, b.append(trimmed), strict=True))
    return [results.get(i, result) for i, result in enumerate(op.results)]
