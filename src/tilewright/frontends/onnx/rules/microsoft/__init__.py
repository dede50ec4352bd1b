"""The `com.microsoft` ops that ONNX Runtime's optimiser and quantiser write into models."""

from tilewright.frontends.onnx.rules.microsoft import attention, layers, quantization

RULES = attention.RULES | layers.RULES | quantization.RULES
