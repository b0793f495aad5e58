"""Pixels: reading, resizing and drawing."""
