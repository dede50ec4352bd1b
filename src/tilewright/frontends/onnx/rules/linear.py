"""Matrix products, Einsum and Det."""

from collections import Counter
from collections.abc import Hashable

from tilewright.errors import ParseError
from tilewright.frontends.library import contractions, movement
from tilewright.frontends.library.tensor import Tensor
from tilewright.frontends.onnx.node import Node, Rules

RULES = Rules()


def _product(node: Node, transpose_left: bool = False, transpose_right: bool = False) -> Tensor:
    a, b = node[0], node[1]
    a = movement.move_axis(a, -1, -2) if transpose_left and a.rank > 1 else a
    b = movement.move_axis(b, -1, -2) if transpose_right else b
    return contractions.matmul(a, b, a.widened().dtype)


RULES["MatMul"] = lambda node: _product(node).astype(node[0].dtype)


@RULES.add("Gemm")
def gemm(node: Node) -> Tensor:
    result = _product(node, node.get("transA"), node.get("transB"))
    alpha, beta, bias = node.get("alpha"), node.get("beta"), node.optional(2)
    if alpha != 1:
        result = result * alpha
    if bias is not None and beta != 0:
        bias = bias.widened() if beta == 1 else bias.widened() * beta
        result = result + movement.broadcast_to(bias, result.shape)
    return result.astype(node[0].dtype)


def _labels(term: str, hidden: int) -> list[Hashable]:
    """An ellipsis stands for `hidden` axes, which are numbered from the end."""
    before, ellipsis, after = term.partition("...")
    if not (before + after).isalpha() and before + after:
        raise ParseError(f"{term!r} is not a term of an equation")
    return [*before, *(range(-hidden, 0) if ellipsis else ()), *after]


@RULES.add("Einsum")
def einsum(node: Node) -> Tensor:
    operands = node.tensors()
    left, arrow, right = node.get("equation").replace(" ", "").partition("->")
    terms = left.split(",")
    hidden = [
        x.rank - len(t) + 3 if "..." in t else 0 for x, t in zip(operands, terms, strict=True)
    ]
    if not arrow:
        counts = Counter(letter for letter in left if letter.isalpha())
        right = "..." + "".join(sorted(letter for letter in counts if counts[letter] == 1))
    labels = [_labels(term, count) for term, count in zip(terms, hidden, strict=True)]
    return contractions.einsum(operands, labels, _labels(right, max(hidden)))
