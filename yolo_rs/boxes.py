"""The one box convention, and letterbox geometry.

A box is (xmin, ymin, xmax, ymax) in pixels. The origin is the top left corner of the top left
pixel, so a box round a whole image is (0, 0, width, height).
"""

import math
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]

PAD_VALUE = 127

# The first paper's size classes, by a box's share of its image.
SIZE_NAMES = ("small", "medium", "large")
SIZE_LIMITS = (0.0012, 0.005)


def sides(boxes: Array) -> Array:
    """[n, 4] to width and height, [n, 2]."""
    return boxes[:, 2:] - boxes[:, :2]


def area(boxes: Array) -> Array:
    return (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])


def common(a: Array, b: Array) -> Array:
    """The box that each row of `a` shares with the same row of `b`. It may have no area."""
    low = np.maximum(a[:, :2], b[:, :2])
    return np.hstack([low, np.maximum(low, np.minimum(a[:, 2:], b[:, 2:]))])


def paired_iou(a: Array, b: Array) -> Array:
    """Of each row of `a` with the same row of `b`, [n]."""
    shared = area(common(a, b))
    return shared / np.maximum(area(a) + area(b) - shared, 1e-9)


def intersection(a: Array, b: Array) -> Array:
    """[n, 4] and [m, 4] to the shared area of each pair, [n, m]."""
    width = np.minimum(a[:, 2:3], b[:, 2]) - np.maximum(a[:, 0:1], b[:, 0])
    height = np.minimum(a[:, 3:4], b[:, 3]) - np.maximum(a[:, 1:2], b[:, 1])
    return np.maximum(width, 0) * np.maximum(height, 0)


def iou(a: Array, b: Array) -> Array:
    """[n, 4] and [m, 4] to [n, m]."""
    shared = intersection(a, b)
    return shared / np.maximum(area(a)[:, None] + area(b) - shared, 1e-9)


class BoxIndex:
    """Finds the boxes whose IoU with others is above `least_iou`, without comparing all pairs.

    Two such boxes still touch when each is shrunk to 1 - `least_iou` of its size, so it is an
    R-tree of the shrunk boxes.
    """

    def __init__(self, boxes: Array, least_iou: float) -> None:
        import shapely

        self._boxes, self._least_iou = boxes, least_iou
        self._tree = shapely.STRtree(self._shrunk(boxes))

    def _shrunk(self, boxes: Array) -> Array:
        import shapely

        inset = sides(boxes) * (0.499 * self._least_iou)
        return shapely.box(*(boxes + np.hstack([inset, -inset])).T)

    def near(self, others: Array) -> tuple[Array, Array, Array]:
        """For each such pair: its row in `others`, its row in the index, and the IoU."""
        theirs, ours = self._tree.query(self._shrunk(others))
        overlaps = paired_iou(others[theirs], self._boxes[ours])
        near = overlaps > self._least_iou
        return theirs[near], ours[near], overlaps[near]


def size_class(boxes: Array, image_size: tuple[int, int]) -> Array:
    """Each box's index in SIZE_NAMES."""
    share = area(boxes) / (image_size[0] * image_size[1])
    return (share >= SIZE_LIMITS[0]).astype(int) + (share > SIZE_LIMITS[1])


def tile_starts(length: int, tile: int, overlap: float) -> Array:
    """The fewest evenly spaced tiles that cover a length and share at least `overlap` of each."""
    count = 1 + math.ceil(max(0, length - tile) / max(1, int(tile * (1 - overlap))))
    return np.linspace(0, max(0, length - tile), count).round().astype(int)


def _larger(a: Any, b: Any) -> Any:
    return (a + b + abs(a - b)) // 2


class Letterbox(NamedTuple):
    """Where an image lies in the network's square input.

    This is plain arithmetic, so that it serves integers and the tensors of an export alike.
    """

    source_width: Any
    source_height: Any
    width: Any
    height: Any
    left: Any
    top: Any

    @classmethod
    def fit(cls, width: Any, height: Any, size: int) -> "Letterbox":
        """The longer side fills the input, and the image is centred."""
        longest = _larger(width, height)
        inner_width = _larger((width * size + longest // 2) // longest, 1)
        inner_height = _larger((height * size + longest // 2) // longest, 1)
        left, top = (size - inner_width) // 2, (size - inner_height) // 2
        return cls(width, height, inner_width, inner_height, left, top)

    @classmethod
    def at_scale(cls, width: Any, height: Any, size: int, scale: Array) -> "Letterbox":
        """The image lies in the top left corner, as on a tile. `scale` is across and down."""
        across, down = (round(float(gain) * 2**20) for gain in scale)
        inner_width = _larger((width * across + 2**19) // 2**20, 1)
        inner_height = _larger((height * down + 2**19) // 2**20, 1)
        inner_width, inner_height = (
            s + size - _larger(s, size) for s in (inner_width, inner_height)
        )
        return cls(width, height, inner_width, inner_height, 0 * width, 0 * height)

    @property
    def gain(self) -> list[Any]:
        """Input pixels for one source pixel, for each of a box's numbers."""
        return [self.width / self.source_width, self.height / self.source_height] * 2

    @property
    def offset(self) -> list[Any]:
        return [self.left, self.top] * 2

    @property
    def limit(self) -> list[Any]:
        return [self.source_width, self.source_height] * 2

    def to_input(self, boxes: Array) -> Array:
        return (boxes * self.gain + self.offset).astype(np.float32)

    def to_source(self, boxes: Array) -> Array:
        """Boxes in the source image, clipped to it."""
        return np.clip((boxes - self.offset) / self.gain, 0, self.limit).astype(np.float32)
