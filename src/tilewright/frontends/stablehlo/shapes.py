"""Reads the operands of dynamic ops as expressions over symbols."""

import math

from tilewright.errors import UnsupportedError
from tilewright.frontends.library.dtypes import INT64
from tilewright.frontends.library.folding import Folder
from tilewright.frontends.library.sizes import require_at_most
from tilewright.frontends.library.tensor import Tensor
from tilewright.ir import dims
from tilewright.ir.builder import Builder
from tilewright.ir.dims import Dim, Expr, Symbol

_LARGEST_SIZE = 2**40


class Shapes:
    def __init__(self) -> None:
        self._folder = Folder()
        # A symbol is in scope only in the block that binds it.
        self._bound: dict[tuple[Builder, object], Symbol] = {}

    def integers(self, x: Tensor) -> list[Dim]:
        """The elements of a small tensor. One that depends on data gets a symbol."""
        builder, flat = x.builder, x.astype(INT64).reshape((x.size,))
        contents = self._folder.contents(flat.value)
        if contents is None:
            raise UnsupportedError(f"expected a short vector of integers, found {list(x.shape)}")
        found: list[Dim] = []
        for position, item in enumerate(contents.tolist()):
            if not isinstance(item, int | Expr) and (builder, item) not in self._bound:
                symbol = Symbol("value", -math.inf)
                self._bound[builder, item] = builder.bind(flat.at(position).value, symbol)
            found.append(item if isinstance(item, int | Expr) else self._bound[builder, item])
        return found

    def size(self, builder: Builder, size: Dim) -> Dim:
        """`size`, checked and spelled so that the passes know that it is not negative."""
        if (builder, size) in self._bound:
            return self._bound[builder, size]
        require_at_most(builder, 0, size, f"the size {size} is negative")
        if all(symbol.low >= 0 for symbol in dims.symbols_of(size)):
            return size
        require_at_most(builder, size, _LARGEST_SIZE, "a size is too large")
        self._bound[builder, size] = builder.bind(builder.dim(size), Symbol("size"))
        return self._bound[builder, size]
