"""Matrix products, Einsum and Det."""

from collections import Counter
from collections.abc import Hashable

from tilewright.errors import ParseError
from tilewright.frontends.library import (
    contractions,
    creation,
    indexing,
    movement,
    quantized,
    reductions,
)
from tilewright.frontends.library.control import for_loop
from tilewright.frontends.library.dtypes import FLOAT64
from tilewright.frontends.library.tensor import Tensor, conform, where
from tilewright.frontends.onnx.node import Node, Rules
from tilewright.ir.builder import Builder
from tilewright.ir.dims import Dim

RULES = Rules()


def _product(node: Node, transpose_left: bool = False, transpose_right: bool = False) -> Tensor:
    def left(x: Tensor) -> Tensor:
        return movement.move_axis(x, -1, -2) if transpose_left and x.rank > 1 else x

    def right(x: Tensor) -> Tensor:
        return movement.move_axis(x, -1, -2) if transpose_right else x

    a, b = left(node[0]), right(node[1])
    if min(a.rank, b.rank) > 1 and (pair := node.quantized_pair(a.shape[-1])):
        rows, columns = pair[0].map(left), pair[1].map(right)
        if rows.is_uniform(-1) and columns.is_uniform(-2):
            return quantized.scaled_matmul(rows, columns)
    return contractions.matmul(a, b, a.widened().dtype)


RULES["MatMul"] = lambda node: _product(node).astype(node[0].dtype)


@RULES.add("Gemm")
def gemm(node: Node) -> Tensor:
    result = _product(node, node.get("transA"), node.get("transB"))
    alpha, beta, bias = node.get("alpha"), node.get("beta"), node.optional(2)
    if not result.is_float and not (alpha.is_integer() and beta.is_integer()):
        result = result.astype(FLOAT64)
    if alpha != 1:
        result = result * alpha
    if bias is not None and beta != 0:
        bias = bias.astype(result.dtype) if beta == 1 else bias.astype(result.dtype) * beta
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


@RULES.add("Det")
def determinant(node: Node) -> Tensor:
    """Gaussian elimination with partial pivoting."""
    *batch, _, size = node[0].shape
    matrices = conform(node[0].widened(), (*batch, size, size), "the sides of a matrix")

    def eliminate(builder: Builder, step: Dim, x: Tensor, product: Tensor) -> list[Tensor]:
        here = creation.from_dims(builder, [step])
        rows = creation.iota(builder, (size, 1))
        strengths = where(rows >= here, abs(movement.narrow(x, -1, step, 1)), -1)
        best = reductions.arg_extreme(strengths, -2, keepdims=True)[1]
        row = indexing.take_along_axis(x, movement.broadcast_to(best, (*batch, 1, size)), -2)
        # The pivot's row is not read again, so only half of the swap is needed.
        x = where(rows.equal(best), movement.narrow(x, -2, step, 1), x)
        pivot = movement.narrow(row, -1, step, 1)
        factors = movement.narrow(x, -1, step, 1) / where(pivot.equal(0), 1, pivot)
        return [x - factors * row, product * where(best.equal(here), pivot, -pivot)]

    ones = creation.full(node.builder, (*batch, 1, 1), 1, matrices.dtype)
    return for_loop(size, [matrices, ones], eliminate)[1].reshape(batch).astype(node[0].dtype)
