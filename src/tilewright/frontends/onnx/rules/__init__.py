"""The rule for each op, by domain and name. One family of ops to a file.

An op that the standard defines as a function has a rule only where its body is numerically
unstable, or would hide a size or a quantized operand from the importer.
"""

from tilewright.frontends.onnx.node import Rule
from tilewright.frontends.onnx.rules import (
    control,
    detection,
    elementwise,
    indexing,
    linear,
    microsoft,
    normalization,
    padding,
    quantization,
    random,
    recurrent,
    reductions,
    resize,
    sampling,
    sequences,
    shapes,
    signal,
    windows,
)

_STANDARD = (
    control,
    detection,
    elementwise,
    indexing,
    linear,
    normalization,
    padding,
    quantization,
    random,
    recurrent,
    reductions,
    resize,
    sampling,
    sequences,
    shapes,
    signal,
    windows,
)

RULES: dict[str, dict[str, Rule]] = {
    "": {op: rule for family in _STANDARD for op, rule in family.RULES.items()},
    "com.microsoft": microsoft.RULES,
}
