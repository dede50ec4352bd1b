"""The `com.microsoft` ops that ONNX Runtime's optimiser and quantiser write into models."""

from tilewright.frontends.onnx.rules.microsoft import (
    attention,
    dequantized,
    layers,
    quantization,
    variants,
)

RULES = attention.RULES | dequantized.RULES | layers.RULES | quantization.RULES | variants.RULES
