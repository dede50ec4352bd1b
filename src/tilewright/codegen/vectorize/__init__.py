"""The one vectorizer: it writes a register tile's scalar body out for all its points and lanes.

before:  tile u < 2, 8 lanes { for k { acc += a[u, k] * b[k, lane] } }
after:   for k { v = b[k, 0:8];  acc0 += splat(a[0, k]) * v;  acc1 += splat(a[1, k]) * v }

What does not depend on the lane stays scalar, and equal ops are emitted once. Nothing more is
needed to make any contraction load each operand once for a whole row or column of the tile.
"""

from tilewright.codegen.vectorize.strided import lower_strided
from tilewright.codegen.vectorize.unroll import unroll_tile
from tilewright.ir.core import Module, Op
from tilewright.ir.nest import Tile
from tilewright.ir.rewrite import Rewrite, Rewriter, rewrite


def vectorize(module: Module) -> Module:
    def rule(b: Rewriter, op: Op) -> Rewrite:
        if not isinstance(op, Tile):
            return None
        b.ops += lower_strided(unroll_tile(op)).ops
        return ()

    return rewrite(module, rule)
