"""From the IR to MLIR text."""
