"""Tensor functions that all importers share, each written once over structured ops."""
