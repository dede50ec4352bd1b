"""From a tree of MLIR operations to the IR."""
