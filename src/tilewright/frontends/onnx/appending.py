"""Loops that only append to a sequence, as `out.append(x)` does in a scripted PyTorch model.

Such a sequence can be the loop's stacked output instead, so its length need not be known.
"""

from collections import Counter
from collections.abc import Sequence

import onnx

from tilewright.frontends.library.tensor import Tensor
from tilewright.frontends.onnx.protos import walk
from tilewright.frontends.onnx.scope import Item
from tilewright.ir.builder import Builder


class Stack(Tensor):
    """A sequence whose elements, all of one shape, lie along the first axis."""

    def within(self, builder: Builder) -> Tensor:
        return Stack(builder, self.value, self.dtype)


def stacking_body(body: onnx.GraphProto, inits: Sequence[Item]) -> onnx.GraphProto | None:
    """The body without its carried sequences, and with what it appends to each as a last output.

    None unless every sequence starts empty, and one append is all that happens to it.
    """
    uses = Counter(name for node in walk(body.node) for name in node.input)
    uses.update(output.name for output in body.output)
    result = onnx.GraphProto()
    result.CopyFrom(body)
    rows = []
    for i in reversed([i for i, init in enumerate(inits) if not isinstance(init, Tensor)]):
        old, new = body.input[2 + i].name, body.output[1 + i].name
        node = next((node for node in result.node if new in node.output), None)
        if inits[i] != [] or node is None or node.op_type != "SequenceInsert":
            return None
        if node.input[0] != old or any(node.input[2:]) or (uses[old], uses[new]) != (1, 1):
            return None
        rows.append(onnx.ValueInfoProto(name=node.input[1]))
        result.node.remove(node)
        del result.input[2 + i], result.output[1 + i]
    result.output.extend(reversed(rows))
    return result
