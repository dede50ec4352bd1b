"""Expands the math functions that are no instruction into polynomials, which vectorize."""

from collections.abc import Callable

from tilewright.codegen.math import error_function, exponential, logarithm, power, trigonometry
from tilewright.codegen.math.number import Accuracy, Context, Number
from tilewright.codegen.math.select import rewrite_selected
from tilewright.ir.builder import Builder
from tilewright.ir.core import Module, Op, Value
from tilewright.ir.scalar import Arith
from tilewright.ir.types import F32, F64
from tilewright.targets import Target

FUNCTIONS: dict[str, Callable[..., Number]] = {
    name: getattr(source, name)
    for source, names in (
        (exponential, "exp exp2 expm1 sinh cosh tanh"),
        (logarithm, "log log2 log10 log1p asinh acosh atanh"),
        (power, "rsqrt cbrt powf fpowi ipowi"),
        (trigonometry, "sin cos tan asin acos atan atan2"),
        (error_function, "erf erfc"),
    )
    for name in names.split()
}
_HAS_FAST_FORM = frozenset("exp exp2 expm1 tanh erf".split())


def expand_math(module: Module, fast_math: bool, target: Target | None = None) -> Module:
    """Without a `target`, the result is right on any CPU. 16-bit floats are computed in f32."""
    features = target.features if target else frozenset()

    def expand(b: Builder, op: Op) -> Value:
        assert isinstance(op, Arith)
        element = op.result.element
        accuracy: Accuracy = "fast" if fast_math and op.name in _HAS_FAST_FORM else "f32"
        context = Context(b, features, "f64" if element is F64 else accuracy)
        operands = (Number(context, value) for value in op.operands)
        wide = (x.to(F32) if x.element.is_float and element is not F64 else x for x in operands)
        return FUNCTIONS[op.name](*wide).to(element).value

    return rewrite_selected(
        module, lambda op: isinstance(op, Arith) and op.name in FUNCTIONS, expand
    )
