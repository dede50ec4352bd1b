"""Sequences and optionals inside a graph. Their lengths are known at import, so they vanish."""

from tilewright.errors import ParseError
from tilewright.frontends.library import creation, movement
from tilewright.frontends.library.dtypes import BOOL, INT64
from tilewright.frontends.library.tensor import Tensor, normalize_axis
from tilewright.frontends.onnx.appending import Stack
from tilewright.frontends.onnx.limits import LONGEST_SEQUENCE, require_within
from tilewright.frontends.onnx.loops import as_tensors
from tilewright.frontends.onnx.node import Node, Rules
from tilewright.frontends.onnx.scope import Item

RULES = Rules()


def _sequence(node: Node, position: int = 0) -> list[Tensor]:
    if isinstance(stack := node.inputs[position], Stack):
        if not isinstance(count := stack.shape[0], int):
            raise node.scope.needs(stack, "the length of a sequence", shape_only=True)
        require_within(count, LONGEST_SEQUENCE, "the length of a sequence")
        return [movement.select(stack, 0, i) for i in range(count)]
    if not isinstance(sequence := node.inputs[position], list):
        raise ParseError(f"input {position} must be a sequence")
    return list(sequence)


def _position(node: Node, input_: int, default: int, last: int) -> int:
    (position,), length = node.ints(input_, [default]), len(_sequence(node))
    if not -length <= position <= length + last:
        raise ParseError(f"position {position} is out of range for a sequence of {length}")
    return position + length * (position < 0)


RULES["SequenceEmpty"] = lambda node: []
RULES["SequenceConstruct"] = lambda node: node.tensors()
RULES["SequenceAt"] = lambda node: _sequence(node)[_position(node, 1, 0, -1)]
RULES["SequenceLength"] = lambda node: creation.full(node.builder, (), len(_sequence(node)), INT64)


@RULES.add("SequenceInsert")
def insert(node: Node) -> Item:
    sequence = _sequence(node)
    sequence.insert(_position(node, 2, len(sequence), 0), node[1])
    return sequence


@RULES.add("SequenceErase")
def erase(node: Node) -> Item:
    sequence = _sequence(node)
    del sequence[_position(node, 1, -1, -1)]
    return sequence


@RULES.add("SequenceMap")
def map_(node: Node) -> tuple[Item, ...]:
    inputs = [_sequence(node, i) if isinstance(x, Stack) else x for i, x in enumerate(node.inputs)]
    rows = [
        node.scope.run(node.get("body"), [x[i] if isinstance(x, list) else x for x in inputs])
        for i in range(len(_sequence(node)))
    ]
    return tuple(as_tensors([row[i] for row in rows]) for i in range(len(node.outputs)))


@RULES.add("ConcatFromSequence")
def concat(node: Node) -> Item:
    if isinstance(stack := node.inputs[0], Stack):
        if node.get("new_axis"):
            return movement.move_axis(stack.with_value(stack.value), 0, node.get("axis"))
        axis = normalize_axis(node.get("axis"), stack.rank - 1)
        return movement.merge_axes(movement.move_axis(stack, 0, axis), axis, axis + 2)
    join = movement.stack if node.get("new_axis") else movement.concat
    return join(_sequence(node), node.get("axis"))


@RULES.add("SplitToSequence")
def split(node: Node) -> Item:
    x, given = node[0], node.optional(1)
    axis = x.axis(node.get("axis"))
    if given is not None and given.rank:
        return movement.split(x, axis, node.sizes(1))
    size, (step,) = x.shape[axis], node.ints(1, [1])
    if not isinstance(size, int):
        raise node.scope.needs(x, "the length of a sequence", shape_only=True)
    starts = range(0, size, step)
    require_within(len(starts), LONGEST_SEQUENCE, "the length of a sequence")
    parts = movement.split(x, axis, [min(step, size - i) for i in starts])
    keep = given is not None or node.get("keepdims")
    return parts if keep else [movement.squeeze(part, [axis]) for part in parts]


RULES["Optional"] = lambda node: next(iter(node.inputs), None)


@RULES.add("OptionalHasElement")
def has_element(node: Node) -> Item:
    return creation.full(node.builder, (), any(x is not None for x in node.inputs), BOOL)


@RULES.add("OptionalGetElement")
def get_element(node: Node) -> Item:
    return node.inputs[0] if isinstance(node.inputs[0], list) else node[0]
