"""The arithmetic of shapes, in NumPy.

Coordinates are in pixels, from the top left corner of the top left pixel. So the box round a whole
image is (0, 0, width, height).
"""

from typing import Any, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
