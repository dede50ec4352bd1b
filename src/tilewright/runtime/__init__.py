"""Loads and calls compiled models. Nothing here imports the compiler."""
