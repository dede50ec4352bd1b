"""Triangular solves and the Cholesky factorisation, as loops over rows and columns."""

from tilewright.frontends.library import movement
from tilewright.frontends.library.contractions import matmul
from tilewright.frontends.library.creation import full_like
from tilewright.frontends.library.elementwise import sqrt
from tilewright.frontends.library.tensor import Tensor, conform
from tilewright.frontends.stablehlo.scope import Rules, Site
from tilewright.ir.builder import Builder
from tilewright.ir.core import Value
from tilewright.ir.dims import Dim, Symbol

rule = Rules()


def _swapped(x: Tensor) -> Tensor:
    return movement.move_axis(x, -1, -2)


def _block(x: Tensor, row: Dim, rows: Dim, column: Dim, columns: Dim) -> Tensor:
    return movement.narrow(movement.narrow(x, -2, row, rows), -1, column, columns)


def _placed(part: Tensor, whole: Tensor, row: Dim, column: Dim) -> Value:
    return part.builder.insert(part.value, whole.value, [*[0] * (whole.rank - 2), row, column])


def _substitute_forward(lower: Tensor, b: Tensor, unit_diagonal: bool) -> Tensor:
    size, width = b.shape[-2:]

    def step(builder: Builder, i: Symbol, carried: Value) -> Value:
        a, x = lower.within(builder), Tensor(builder, carried, b.dtype)
        known = matmul(_block(a, i, 1, 0, i), _block(x, 0, i, 0, width))
        row = _block(x, i, 1, 0, width) - known
        return _placed(row if unit_diagonal else row / _block(a, i, 1, i, 1), x, i, 0)

    return b.with_value(b.builder.loop(0, size, [b.value], step)[0])


@rule("triangular_solve")
def _triangular_solve(site: Site) -> Tensor:
    """Transposing and reversing turn every variant into `lower @ x == b`."""
    a, b = (x.widened() for x in site.tensors)
    left, lower = site["left_side"], site["lower"]
    if (site["transpose_a"] != "NO_TRANSPOSE") == left:
        a, lower = _swapped(a), not lower
    b = b if left else _swapped(b)
    a = conform(a, (*b.shape[:-1], b.shape[-2]))
    if not lower:
        a, b = movement.flip(a, [-2, -1]), movement.flip(b, [-2])
    x = _substitute_forward(a, b, site["unit_diagonal"])
    x = x if lower else movement.flip(x, [-2])
    return (x if left else _swapped(x)).astype(site.node.result.dtype)


@rule("cholesky")
def _cholesky(site: Site) -> Tensor:
    lower, size = site.node.get("lower", False), site.x.shape[-1]
    a = conform(site.x, (*site.x.shape[:-2], size, size)).widened()
    a = a if lower else _swapped(a)

    def step(builder: Builder, j: Symbol, carried: Value) -> Value:
        factor = Tensor(builder, carried, a.dtype)
        known = matmul(_block(factor, j, size - j, 0, j), _swapped(_block(factor, j, 1, 0, j)))
        column = _block(a.within(builder), j, size - j, j, 1) - known
        return _placed(column / sqrt(movement.narrow(column, -2, 0, 1)), factor, j, j)

    factor = a.with_value(site.builder.loop(0, size, [full_like(a, 0).value], step)[0])
    return (factor if lower else _swapped(factor)).astype(site.node.result.dtype)
