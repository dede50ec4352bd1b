"""Tiled layouts: encodings, the packs that they become, and how packs move and cancel."""
