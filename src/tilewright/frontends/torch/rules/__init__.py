"""The rule for each ATen op, by name."""

from tilewright.frontends.torch.rules import (
    creation,
    indexing,
    layers,
    movement,
    pointwise,
    recurrent,
    reductions,
    windows,
)

RULES = {
    name: rule
    for module in (creation, indexing, layers, movement, pointwise, recurrent, reductions, windows)
    for name, rule in module.rule.items()
}
