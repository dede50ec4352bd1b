"""The rule for each op, by name."""

from tilewright.frontends.stablehlo.rules import (
    bits,
    calls,
    checks,
    contractions,
    control,
    convolution,
    elementwise,
    indexing,
    linear_algebra,
    movement,
    random,
    reductions,
    sorting,
    windows,
)

RULES = {
    name: rule
    for module in (
        bits,
        calls,
        checks,
        contractions,
        control,
        convolution,
        elementwise,
        indexing,
        linear_algebra,
        movement,
        random,
        reductions,
        sorting,
        windows,
    )
    for name, rule in module.rule.items()
}
