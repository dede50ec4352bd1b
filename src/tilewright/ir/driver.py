"""Ops with which a model's driver reaches its caller, through the context of `runtime.abi`.

Once bufferized, every function takes the context as a hidden first argument, yields nothing and
returns a status. A `Call` whose status is not OK makes its caller return that status. A public
function is an entry, named as its symbol: it takes the tables of inputs and of outputs, as
buffers of `index`.
"""

from dataclasses import dataclass

from tilewright.ir.core import Op
from tilewright.ir.dims import Dim


@dataclass(frozen=True, eq=False, repr=False)
class CallContext(Op):
    """The context of this call, as a buffer of `index`. Never inside a `Forall`."""


@dataclass(frozen=True, eq=False, repr=False)
class Pointer(Op):
    """The buffer at the address that its `index` operand holds."""


@dataclass(frozen=True, eq=False, repr=False)
class Reserve(Op):
    """Makes room. Operands: an `abi.Buffer`, as a buffer of `index`, and a count of bytes.

    If the capacity is less than the count, both unsigned, it calls the context's `allocate`. If
    it is still less, the function returns `OUT_OF_MEMORY`. The result is the buffer's data.
    """

    has_effects = True


@dataclass(frozen=True, eq=False, repr=False)
class Copy(Op):
    """Copies `size` elements, maybe none. Operands: a source and a separate destination buffer."""

    size: Dim

    has_effects = True


@dataclass(frozen=True, eq=False, repr=False)
class Clock(Op):
    """Monotonic time in nanoseconds, as an `index`."""

    has_effects = True
