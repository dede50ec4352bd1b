"""The regions of reductions, sorts, scatters and maps, as functions of scalars."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from tilewright.frontends.library.tensor import Tensor, typed_block, where
from tilewright.frontends.stablehlo.program import Region
from tilewright.frontends.stablehlo.scope import OutsideValue, Site, flatten, lowered
from tilewright.ir.builder import Builder
from tilewright.ir.core import Function, Module, Value
from tilewright.ir.interpreter import interpret
from tilewright.ir.scalar import Constant
from tilewright.ir.types import Scalar


@dataclass(frozen=True)
class Body:
    site: Site
    region: Region

    @staticmethod
    def of(site: Site, position: int = 0) -> "Body":
        return Body(site, site.node.regions[position])

    @cached_property
    def is_scalar(self) -> bool:
        """Whether it can be the body of an op of the IR. If not, `sequential` runs it."""
        if any(node.regions for node in self.region.nodes):
            return False
        builder, types = Builder(), [variable.shaped for variable in self.region.arguments]
        try:
            self._run([Tensor(builder, Value(t.element), t.dtype) for t in types], isolated=True)
        except OutsideValue:
            return False
        return not any(
            op.regions or op.has_effects or not all(isinstance(t, Scalar) for t in op.types)
            for op in builder.ops
        )

    def __call__(self, *scalars: Tensor) -> list[Tensor]:
        """The scalars are first converted to the types of the region's arguments."""
        return self._run(scalars, self.is_scalar)

    def keeps(self, x: Tensor) -> bool:
        """Whether `x` is a constant that, combined with itself, gives itself."""
        if not (isinstance(constant := x.value.op, Constant) and self.is_scalar):
            return False
        block = typed_block(x.builder, [x.dtype], lambda a: self(a, a))
        (result,) = interpret(Module((Function("main", block),)), [constant.value])
        return result.tobytes() == constant.value.tobytes()

    def only_if(
        self, condition: Tensor, scalars: Sequence[Tensor], otherwise: Sequence[Tensor]
    ) -> list[Tensor]:
        """A body that may loop or assert never sees the values that it is not meant for."""
        if self.is_scalar:
            pairs = zip(self(*scalars), otherwise, strict=True)
            return [where(condition, found, other) for found, other in pairs]
        values = condition.builder.branch(
            condition.value,
            lambda inner: [x.value for x in self(*(x.within(inner) for x in scalars))],
            lambda _: [x.value for x in otherwise],
        )
        return [x.with_value(value) for x, value in zip(otherwise, values, strict=True)]

    def _run(self, scalars: Sequence[Tensor], isolated: bool) -> list[Tensor]:
        pairs = zip(scalars, self.region.arguments, strict=True)
        arguments = [x.astype(variable.shaped.dtype) for x, variable in pairs]
        scope = self.site.scope
        if isolated:
            scope = replace(scope, items={}, producers={}, outer=scope)
        return [lowered(x) for x in flatten(scope.run(self.region, scalars[0].builder, arguments))]
