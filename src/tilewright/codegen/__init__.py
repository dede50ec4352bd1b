"""From scheduled kernels to machine code."""
