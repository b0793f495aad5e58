"""Heads. Each module has a `Coder`, which alone knows what the output channels mean."""
