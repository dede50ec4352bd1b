"""From MLIR text to a tree of operations in generic form."""
