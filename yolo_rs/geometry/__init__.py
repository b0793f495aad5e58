"""The arithmetic of shapes, in NumPy.

Coordinates are in pixels, from the top left corner of the top left pixel. So the box round a whole
image is (0, 0, width, height).

An object is a row of x and y in turn. The first four numbers are its upright box. An oriented box,
and the square that stands for a point, add their four corners, which are never clipped.
"""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array: TypeAlias = NDArray[Any]


def along(rows: Array, values: ArrayLike) -> Array:
    """A pair for x and y, repeated to the length of a row."""
    return np.resize(values, rows.shape[-1])


def centres(rows: Array) -> Array:
    """[n, 2]"""
    points = rows[:, 4:] if rows.shape[1] > 4 else rows
    return np.stack([points[:, 0::2].mean(axis=1), points[:, 1::2].mean(axis=1)], axis=1)


def neighbour_distances(points: Array) -> Array:
    """From about 2,000 of these points, [n, 2], to the nearest that lies elsewhere."""
    import shapely  # It takes a while to load.

    shapes = shapely.points(points)
    asked = shapes[:: len(shapes) // 2000 + 1]
    return shapely.STRtree(shapes).query_nearest(asked, exclusive=True, return_distance=True)[1]
