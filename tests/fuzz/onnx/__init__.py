"""ONNX graphs. Their results are compared with those of ONNX Runtime."""
