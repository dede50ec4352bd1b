"""Tilewright: an optimising tensor compiler for CPUs."""
