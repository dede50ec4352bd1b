"""Importers: a rule table for each source format, over one library of tensor functions."""
