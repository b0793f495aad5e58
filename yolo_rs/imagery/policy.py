"""The one answer to "whole or tiled, and at which scale", for training, scoring and detection.

A network finds objects at about the size at which it has seen them. So an image fills the input
only if that comes near the scale of training. Any other is resampled to that scale: by its ground
resolution where both it and the model know theirs, and otherwise pixel for pixel.
"""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from yolo_rs.boxes import Array
from yolo_rs.config import MAX_SCALE, Viewing
from yolo_rs.errors import UserError
from yolo_rs.imagery.bands import Bands, Misfit
from yolo_rs.runs import ModelInfo

if TYPE_CHECKING:
    from yolo_rs.imagery.geography import Georeference

# An image still fills the input if that is within this factor of the scale of training.
NEAR = 1.5
# Pixels count as square on the ground if their sides are within this factor.
_SQUARE = 1.05
# Past the upper limit, a scan takes longer and finds little more.
MIN_OVERLAP, MAX_OVERLAP = 0.2, 0.35


class Presentation(NamedTuple):
    """How one image is shown to the network."""

    scale: Array | None  # Input pixels for one of the image, across and down. None fills the input.
    tiled: bool = False
    reason: str = ""  # For the user, where the scale is not simply that of a letterbox.


def is_square(place: "Georeference | None") -> bool:
    return not place or place.pixel_size.max() < _SQUARE * place.pixel_size.min()


def present(
    info: ModelInfo,
    size: tuple[int, int],
    place: "Georeference | None" = None,
    is_part: bool = False,
    viewing: Viewing | None = None,
) -> Presentation:
    """For an image of this size. With `is_part`, only a window of it is wanted."""
    imagery, input_size, viewing = info.imagery, info.config.image_size, viewing or Viewing()
    # In degrees, a pixel is narrower on the ground than it is high.
    aspect = place.pixel_size / place.resolution if place and not is_square(place) else np.ones(2)
    filling = aspect * input_size / (aspect * size).max()

    def at(scale: Array, reason: str) -> Presentation:
        return Presentation(scale, is_part or (scale * size).max() >= input_size + 0.5, reason)

    if viewing.scale:
        return at(aspect * viewing.scale, "as --scale asks")
    if place and imagery.resolution and not viewing.whole:
        scale = imagery.scale_for(place)
        reason = f"from {place.resolution:.3g} m a pixel to the model's {imagery.resolution:.3g}"
        if scale.max() > MAX_SCALE:
            raise Misfit(f"it is too coarse to enlarge {reason}; --scale overrides that")
        if max(size) > imagery.whole_up_to or np.abs(np.log(scale / filling)).max() > np.log(NEAR):
            return at(scale, reason)
    elif not (viewing.whole or imagery.whole_from <= max(size) <= imagery.whole_up_to):
        known = "as the model was trained" if imagery.scale else "as the model stores no scale"
        return at(imagery.scale_for(place), known)
    if is_part:
        return at(filling, "as if it were whole")
    return Presentation(None) if is_square(place) else at(filling, "with square pixels")


def bands_for(info: ModelInfo, viewing: Viewing | None = None) -> Bands:
    config, viewing = info.config, viewing or Viewing()
    stretch = viewing.stretch or config.stretch
    if not viewing.bands:
        return Bands(tuple(map(int, config.bands)), stretch, info.imagery.band_count)
    if (len(viewing.bands) if len(viewing.bands) > 1 else 3) != config.channels:
        raise UserError(
            f"--bands names {len(viewing.bands)} bands, and the model takes "
            f"{len(config.bands) or 3}: name that many."
        )
    return Bands(tuple(map(int, viewing.bands)), stretch)


def overlap_for(info: ModelInfo, viewing: Viewing) -> float:
    """The share of a tile that its neighbour also sees: by default, room for a large object."""
    large = info.imagery.large_object or np.max(info.config.anchor_sizes)
    return viewing.overlap or float(
        np.clip(large / info.config.image_size, MIN_OVERLAP, MAX_OVERLAP)
    )
