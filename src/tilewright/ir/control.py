"""Control flow, and the ops with effects. They serve tensors, scalars and buffers alike."""

from dataclasses import dataclass

from tilewright.ir.core import Block, Op
from tilewright.ir.dims import Dim, Symbol


@dataclass(frozen=True, eq=False, repr=False)
class If(Op):
    """Runs one of two blocks, which take no arguments, as its `i1` operand says."""

    then: Block
    otherwise: Block

    region_names = ("then", "otherwise")


@dataclass(frozen=True, eq=False, repr=False)
class For(Op):
    """`for index in range(lower, upper, step)`, with a positive step, carrying its operands."""

    index: Symbol
    lower: Dim
    upper: Dim
    step: Dim
    body: Block

    region_names = ("body",)


@dataclass(frozen=True, eq=False, repr=False)
class While(Op):
    """As `scf.while`. `before` takes the operands and yields a condition and more values.

    Those go to `after` if the condition holds, and are the results if not. `after` yields the
    next arguments of `before`.
    """

    before: Block
    after: Block

    region_names = ("before", "after")


@dataclass(frozen=True, eq=False, repr=False)
class Call(Op):
    callee: str

    has_effects = True


@dataclass(frozen=True, eq=False, repr=False)
class Assert(Op):
    """Stops the run with a `RunError` unless its `i1` operand holds. Never inside a generic."""

    message: str

    has_effects = True


@dataclass(frozen=True, eq=False, repr=False)
class Seed(Op):
    """A new random `i64` each time it runs. Random tensors are hashes of a seed and an index."""

    has_effects = True
