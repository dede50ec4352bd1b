"""Passes on tensors, one to a file."""
