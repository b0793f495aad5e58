"""Pixels: photographs and rasters, their bands and place on the ground, and drawing."""
