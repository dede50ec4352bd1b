"""The one IR, from import to LLVM."""
