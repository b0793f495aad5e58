"""Backbones. Each module has `build(images, **options)`, which gives its outputs by stride.

One that starts from pretrained weights also has `hub_name(**options)`, and `read_weights(path)`,
which gives them under its own layers' names.
"""
