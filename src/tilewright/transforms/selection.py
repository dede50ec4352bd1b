"""Recognises reductions that keep the best element, and maybe its index: max, argmax and so on.

Exporters spell these in many ways. Rather than match each, we run the body on one example of every
order that two elements and their indices can have, and read the rule from what it keeps.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto

from tilewright.ir import dims
from tilewright.ir.builder import Builder
from tilewright.ir.core import Value
from tilewright.ir.dims import Dim
from tilewright.ir.maps import LOOPS, MAX_LOOPS, as_projection, compose, invert, loops_in
from tilewright.ir.scalar import Arith, Cast, Compare, Constant, DimValue
from tilewright.ir.tensor import Fill, Generic
from tilewright.ir.types import I1, Scalar

_NAN = math.nan
_RELATIONS = {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
_LOGIC = {"andi": operator.and_, "ori": operator.or_, "xori": operator.xor}
_EXTREMES = frozenset("maximumf minimumf maxnumf minnumf maxsi minsi maxui minui".split())


class Tie(Enum):
    """Which of two equal elements stays. A value says whether the new one is taken if its index
    is the lower, and if it is the higher."""

    FIRST = (False, False)
    LAST = (True, True)
    LOWEST = (True, False)
    HIGHEST = (False, True)

    @property
    def by_index(self) -> Tie:
        """The same rule, for indices that grow with the position."""
        return Tie.HIGHEST if self.value[1] else Tie.LOWEST


class Nan(Enum):
    WINS = auto()
    LOSES = auto()
    SKIPPED = auto()
    """A NaN is never taken, and never replaced. This also serves integers."""


@dataclass(frozen=True, slots=True)
class Selection:
    results: tuple[int, ...]
    """The result that holds the best value, and maybe the one that holds its index."""
    elements: tuple[Scalar, ...]
    unsigned: tuple[bool, ...]
    greatest: bool
    nan: Nan
    tie: Tie
    nan_tie: Tie

    @property
    def name(self) -> str | None:
        if len(self.results) > 1 or self.elements[0].is_float:
            return None
        return ("max" if self.greatest else "min") + ("ui" if self.unsigned[0] else "si")

    @property
    def identities(self) -> tuple[float, ...]:
        worst, tie = extreme(self.elements[0], not self.greatest, self.unsigned[0]), self.tie
        if self.nan is Nan.LOSES:
            worst, tie = _NAN, self.nan_tie
        if len(self.results) == 1:
            return (worst,)
        return worst, extreme(self.elements[1], tie.by_index is Tie.LOWEST, self.unsigned[1])

    def merge(self, b: Builder, old: Sequence[Value], new: Sequence[Value]) -> list[Value]:
        if len(self.results) == 1:
            return self.apply(b, old, new)
        by_index = replace(self, tie=self.tie.by_index, nan_tie=self.nan_tie.by_index)
        return by_index.apply(b, old, new)

    def apply(
        self, b: Builder, old: Sequence[Value], new: Sequence[Value], partial: bool = True
    ) -> list[Value]:
        """One step of the reduction. A `partial` result may still be the identities."""

        def wins(tie: Tie) -> Value:
            if tie is Tie.LAST:
                return b.compare("ne", new[1], self.identities[1]) if partial else b.constant(1, I1)
            sign = "u" if self.unsigned[1] else "s"
            return b.compare(sign + ("lt" if tie is Tie.LOWEST else "gt"), new[1], old[1])

        is_float = self.elements[0].is_float
        prefix = "o" if is_float else "u" if self.unsigned[0] else "s"
        take = b.compare(prefix + ("gt" if self.greatest else "lt"), new[0], old[0])
        if self.tie is not Tie.FIRST:
            equal = b.compare("oeq" if is_float else "eq", new[0], old[0])
            take = b.arith("ori", take, b.arith("andi", equal, wins(self.tie)))
        if self.nan is not Nan.SKIPPED:
            suspect, other = (new[0], old[0]) if self.nan is Nan.WINS else (old[0], new[0])
            better = b.compare("ord", other, other)
            if self.nan_tie is not Tie.FIRST:
                better = b.arith("ori", better, wins(self.nan_tie))
            take = b.arith("ori", take, b.arith("andi", b.compare("uno", suspect, suspect), better))
        return [b.select(take, x, y) for x, y in zip(new, old, strict=True)]


def extreme(element: Scalar, highest: bool, unsigned: bool = False) -> float:
    """The type's highest or lowest value. The highest unsigned integer is written -1."""
    if element.is_float:
        return math.inf if highest else -math.inf
    if unsigned:
        return -1 if highest else 0
    half = 1 << (element.bits - 1)
    return half - 1 if highest else -half


def find_selection(
    op: Generic, group: tuple[int, ...], reads: Mapping[Value, frozenset[int]], in_order: bool
) -> Selection | None:
    """The rule by which the results in `group` keep an element, if regrouping cannot change it."""
    found = read_selection(op, group, reads, in_order)
    return found.rule if found and found.holds_for_nan else None


@dataclass(frozen=True, slots=True)
class Reading:
    rule: Selection
    candidates: tuple[Value, ...]
    """The body's values that compete with the results so far."""
    holds_for_nan: bool
    """If not, the first NaN stays as the value, and the index stays as it was before it."""


def read_selection(
    op: Generic, group: tuple[int, ...], reads: Mapping[Value, frozenset[int]], in_order: bool
) -> Reading | None:
    if len(group) > 2:
        return None
    for results in dict.fromkeys((group, group[::-1])):
        kept = [op.body.arguments[op.input_count + result] for result in results]
        candidates = [_candidate(op.body.results[result], reads) for result in results]
        if len(set(candidates) - {None}) == len(results):
            trial = _Trial(op, results, kept, [c for c in candidates if c is not None])
            if reading := trial.read(in_order):
                return reading
    return None


def _candidate(result: Value, reads: Mapping[Value, frozenset[int]]) -> Value | None:
    """A value that `result` can take and that does not depend on the results so far."""
    pending = [result]
    while pending and pending[-1] in reads:
        match pending.pop().op:
            case Arith(name=name, operands=operands) if name == "select" or name in _EXTREMES:
                pending += operands[-2:]
    return pending[-1] if pending else None


@dataclass(frozen=True, eq=False)
class _Sample:
    """Stands for a value (kind 0) or an index (kind 1). Only its order matters."""

    kind: int
    number: float


class _Trial:
    """Runs a body on samples, to see when it takes the candidates."""

    def __init__(
        self, op: Generic, results: tuple[int, ...], kept: list[Value], candidates: list[Value]
    ) -> None:
        self.op, self.results, self.kept, self.candidates = op, results, kept, candidates
        self.signs: list[set[bool]] = [set() for _ in results]

    def read(self, in_order: bool) -> Reading | None:
        above, below, tie = self.ranks(0, 1), self.ranks(1, 0), self.tie(0)
        if above is None or below is None or above == below or tie is None:
            return None
        elements = tuple(value.element for value in self.kept)
        if any(len(signs) > 1 for signs in self.signs) or any(e.is_float for e in elements[1:]):
            return None
        unsigned = tuple(True in signs for signs in self.signs)
        positional = len(self.results) == 1 or _grows(self.op, self.candidates[1])

        def regroups(tie: Tie | None) -> bool:
            if tie is Tie.LAST:
                # An unsigned index has no spare value below 0 to mark an empty subset.
                return positional and not unsigned[1]
            return positional or in_order if tie is Tie.FIRST else tie is not None

        if not regroups(tie):
            return None
        rule = Selection(self.results, elements, unsigned, above, Nan.SKIPPED, tie, Tie.FIRST)
        candidates = tuple(self.candidates)
        if not elements[0].is_float:
            return Reading(rule, candidates, True)
        enters, leaves, nan_tie = self.ranks(0, _NAN), self.ranks(_NAN, 0), self.tie(_NAN)
        stays = leaves is False and nan_tie is Tie.FIRST
        if enters is False and (stays or not self.may_start_as_nan()):
            return Reading(rule, candidates, True)
        if {enters, leaves} == {True, False} and nan_tie is not None and regroups(nan_tie):
            nan = Nan.WINS if enters else Nan.LOSES
            return Reading(replace(rule, nan=nan, nan_tie=nan_tie), candidates, True)
        poisons = all(self.takes(0, _NAN, index) == [True, False] for index in (-1, 0, 1))
        return Reading(rule, candidates, False) if poisons and stays else None

    def may_start_as_nan(self) -> bool:
        match self.op.inits[self.results[0]].op:
            case Fill(operands=(Value(Constant(value=start)),)):
                return math.isnan(start)
        return True

    def ranks(self, old: float, new: float) -> bool | None:
        """Whether the results take `new`, if they agree whatever the indices."""
        answers = {taken for index in (-1, 0, 1) for taken in self.takes(old, new, index)}
        return answers.pop() if len(answers) == 1 else None

    def tie(self, number: float) -> Tie | None:
        lower, higher = self.takes(number, number, -1), self.takes(number, number, 1)
        if None in (*lower, *higher):
            return None
        return Tie((lower[1], higher[1])) if len(self.results) == 2 else Tie.FIRST

    def takes(self, old: float, new: float, index: int) -> list[bool | None]:
        """For each result, whether it takes the candidate; None if the body does something else."""
        known: dict[Value, _Sample | bool] = {}
        for kind, numbers in enumerate([(old, new), (0, index)][: len(self.results)]):
            known[self.kept[kind]] = _Sample(kind, numbers[0])
            known[self.candidates[kind]] = _Sample(kind, numbers[1])
        for inner in self.op.body.ops:
            if len(inner.results) == 1 and inner.result not in known:
                answer = self.step(inner.result, [known.get(value) for value in inner.operands])
                if answer is not None:
                    known[inner.result] = answer
        yielded = [known.get(self.op.body.results[result]) for result in self.results]
        return [
            True if sample is known[candidate] else False if sample is known[kept] else None
            for sample, kept, candidate in zip(yielded, self.kept, self.candidates, strict=True)
        ]

    def step(self, value: Value, operands: list[_Sample | bool | None]) -> _Sample | bool | None:
        match value.op, operands:
            case Constant(value=truth), _ if value.type is I1:
                return bool(truth)
            case Arith(name="select"), [bool(condition), then, otherwise]:
                return then if condition else otherwise
            case Arith(name=name), [bool(x), bool(y)] if name in _LOGIC:
                return bool(_LOGIC[name](x, y))
            case Arith(name=name), [_Sample() as a, _Sample() as b] if (
                name in _EXTREMES and a.kind == b.kind
            ):
                self.signs[a.kind].add(name.endswith("ui"))
                if math.isnan(a.number) != math.isnan(b.number):
                    return a if math.isnan(a.number) != ("num" in name) else b
                return a if (a.number > b.number) == name.startswith("max") else b
            case Compare(predicate=test), [_Sample() as a, _Sample() as b] if a.kind == b.kind:
                if not self.kept[a.kind].element.is_float:
                    if len(test) == 3:
                        self.signs[a.kind].add(test[0] == "u")
                elif math.isnan(a.number) or math.isnan(b.number):
                    return test[0] == "u" or test == "true"
                if test[-2:] in _RELATIONS:
                    return bool(_RELATIONS[test[-2:]](a.number, b.number))
                return test in ("ord", "true")
        return None


def _grows(op: Generic, index: Value) -> bool:
    """Whether `index` counts the reduction's points in order, without wrapping around."""
    position = _as_dim(op, index)
    if position is None:
        return False
    span: Dim = 0
    for loop in sorted(op.reductions, reverse=True):
        if op.extents[loop] != 1:
            step = dims.coefficient(position, LOOPS[loop])
            if step is None or not dims.at_most(span, step):
                return False
            span = span + step * (op.extents[loop] - 1)
    return True


def _as_dim(op: Generic, value: Value) -> Dim | None:
    """An integer in the body as an expression of the loops, also where an input is an iota."""
    known: dict[Value, Dim] = {}

    def learn(integer: Value, dim: Dim | None) -> None:
        if dim is None or len(dims.terms_of(dim)) > MAX_LOOPS:
            return
        (last,) = compose((dim,), [extent - 1 for extent in op.extents])
        high, element = dims.bounds(last)[1], integer.element
        # An index of 32 bits or more is taken to hold any dynamic size.
        fits = high <= extreme(element, True) or (math.isinf(high) and element.bits >= 32)
        if fits and dims.bounds(dim)[0] >= 0:
            known[integer] = dim

    for argument, source, indices in zip(op.body.arguments, op.inputs, op.maps, strict=False):
        if indices and not argument.element.is_float:
            learn(argument, _iota(source, indices))
    for inner in op.body.ops:
        operands = [known[operand] for operand in inner.operands if operand in known]
        match inner, operands:
            case DimValue(dim=dim), _:
                learn(inner.result, dim)
            case Constant(value=number, types=(Scalar(is_float=False),)), _:
                learn(inner.result, int(number))
            case Cast(name="index_cast" | "index_castui" | "extsi" | "extui" | "trunci"), [dim]:
                learn(inner.result, dim)
            case Arith(name="addi"), [a, b]:
                learn(inner.result, a + b)
            case Arith(name="muli"), [a, b] if not (loops_in(a) and loops_in(b)):
                learn(inner.result, a * b)
    return known.get(value)


def _iota(tensor: Value, indices: Sequence[Dim]) -> Dim | None:
    source = tensor.op
    if not isinstance(source, Generic) or source.reductions:
        return None
    loops = as_projection(source.result_maps[tensor.position])
    if loops is None or any(isinstance(i.op, Generic) and i.op.inputs for i in source.inputs):
        return None
    dim = _as_dim(source, source.body.results[tensor.position])
    return None if dim is None else compose((dim,), [indices[a] for a in invert(loops)])[0]
