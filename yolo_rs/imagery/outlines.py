"""Outlines in an image's pixels: an area of interest, the extent of labels, a block of ground.

GDAL is loaded only for outlines that are not rectangles, so chips of photographs do without it.
"""

import numpy as np
import shapely

from yolo_rs.geometry import Array, centres
from yolo_rs.geometry.upright import area
from yolo_rs.imagery.image import Outline, Window

_SPECK = 64  # Pixels.


def rectangles(boxes: Array) -> Array:
    return shapely.box(*np.asarray(boxes, float).T)


def window_of(outline: Outline) -> Window:
    left, top, right, bottom = outline.bounds
    return int(left), int(top), int(np.ceil(right)), int(np.ceil(bottom))


def shares_inside(outline: Outline, boxes: Array) -> Array:
    """How much of each box lies in the outline, from 0 to 1."""
    shapely.prepare(outline)
    shapes = rectangles(boxes)
    shares = shapely.contains(outline, shapes).astype(float)
    cut = (shares == 0) & shapely.intersects(outline, shapes)
    shares[cut] = shapely.area(shapely.intersection(outline, shapes[cut])) / area(boxes[cut])
    return shares


def holds_centres(outline: Outline, boxes: Array) -> Array:
    return shapely.intersects_xy(outline, centres(boxes))


def mask(outline: Outline, window: Window, size: int) -> Array | None:
    """Which pixels of a window, at this side, lie in the outline. None if all do."""
    left, top, right, bottom = window
    if outline.area >= (right - left) * (bottom - top):
        return None
    if outline.area == outline.envelope.area:
        x, y = (np.outer(np.arange(size) + 0.5, [right - left, bottom - top]) / size + window[:2]).T
        x1, y1, x2, y2 = outline.bounds
        return ((y1 < y) & (y < y2))[:, None] & (x1 < x) & (x < x2)
    from rasterio import Affine, features

    transform = Affine((right - left) / size, 0, left, 0, (bottom - top) / size, top)
    return features.geometry_mask([outline], (size, size), transform, invert=True)


def of_mask(valid: Array | None, size: int, corner: tuple[int, int] = (0, 0)) -> Outline:
    """Where a square with this corner has data. Specks are smoothed away."""
    if valid is None or valid.all():
        return shapely.box(*corner, corner[0] + size, corner[1] + size)
    from rasterio import Affine, features

    sieved = features.sieve(valid.astype(np.uint8), _SPECK)
    found = features.shapes(sieved, sieved > 0, transform=Affine.translation(*corner))
    return shapely.union_all([shapely.make_valid(shapely.geometry.shape(s)) for s, _ in found])


def polygonal(shapes: Outline | Array) -> Outline:
    """Valid, and without the lines and points that are left where outlines only touch."""
    return shapely.buffer(shapely.make_valid(shapes, method="structure", keep_collapsed=False), 0)
