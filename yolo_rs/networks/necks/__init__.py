"""Necks. Each module has `build(features, strides, predict, **options)`, which gives the outputs.

It calls `predict(x, stride)` on its last feature map at each stride, in the order of Darknet's
files where it has one. The outputs are returned finest first.
"""

from collections.abc import Callable
from typing import TypeAlias

from yolo_rs.networks.layers import Tensor

Features: TypeAlias = dict[int, Tensor]  # By stride.
Predict: TypeAlias = Callable[[Tensor, int], Tensor]
