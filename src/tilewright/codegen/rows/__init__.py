"""Loops for the ops that are not generics: top-k, sort, scan and scatter."""
