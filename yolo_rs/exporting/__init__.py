"""Exports: a SavedModel for TF Serving, and LiteRT."""
