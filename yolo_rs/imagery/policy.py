"""The one answer to "whole or tiled, and at which scale", for training, scoring and detection.

A network finds objects at about the size at which it has seen them. So an image fills the input
only if that comes near the scale of training. Any other is resampled to that scale: by its ground
resolution where both it and the model know theirs, and otherwise pixel for pixel.
"""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from yolo_rs.config import MAX_SCALE, ViewOptions
from yolo_rs.errors import UserError
from yolo_rs.geometry import Array
from yolo_rs.imagery.bands import Bands, Misfit
from yolo_rs.spec import Imagery, ModelSpec, channels_for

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


def is_square(georef: "Georeference | None") -> bool:
    return not georef or georef.pixel_size.max() < _SQUARE * georef.pixel_size.min()


def trained_scale(imagery: Imagery, georef: "Georeference | None") -> Array:
    """Input pixels for one pixel of an image, across and down, as the model saw its own."""
    if not georef:
        return np.full(2, imagery.scale or 1.0)
    return georef.pixel_size / (imagery.resolution or georef.resolution / (imagery.scale or 1.0))


def present(
    spec: ModelSpec,
    size: tuple[int, int],
    georef: "Georeference | None" = None,
    is_part: bool = False,
    viewing: ViewOptions | None = None,
) -> Presentation:
    """For an image of this size. With `is_part`, only a window of it is wanted."""
    imagery, input_size, viewing = spec.imagery, spec.image_size, viewing or ViewOptions()
    # In degrees, a pixel is narrower on the ground than it is high.
    aspect = (
        georef.pixel_size / georef.resolution if georef and not is_square(georef) else np.ones(2)
    )
    filling = aspect * input_size / (aspect * size).max()

    def at(scale: Array, reason: str) -> Presentation:
        return Presentation(scale, is_part or (scale * size).max() >= input_size + 0.5, reason)

    if viewing.fixed_scale:
        return at(aspect * viewing.fixed_scale, "as --scale asks")
    if georef and imagery.resolution and not viewing.whole:
        scale = trained_scale(imagery, georef)
        reason = f"from {georef.resolution:.3g} m a pixel to the model's {imagery.resolution:.3g}"
        if scale.max() > MAX_SCALE:
            raise Misfit(f"it is too coarse to enlarge {reason}; --scale overrides that")
        if max(size) > imagery.whole_up_to or np.abs(np.log(scale / filling)).max() > np.log(NEAR):
            return at(scale, reason)
    elif not (viewing.whole or imagery.whole_from <= max(size) <= imagery.whole_up_to):
        known = "as the model was trained" if imagery.scale else "as the model stores no scale"
        return at(trained_scale(imagery, georef), known)
    if is_part:
        return at(filling, "as if it were whole")
    return Presentation(None) if is_square(georef) else at(filling, "with square pixels")


def searches(spec: ModelSpec, viewing: ViewOptions) -> bool:
    """Whether the scale is to be found from the imagery."""
    by_default = spec.imagery.finds_scale and not (viewing.scale or viewing.whole)
    return viewing.scale == "auto" or by_default


def bands_for(spec: ModelSpec, viewing: ViewOptions | None = None) -> Bands:
    viewing = viewing or ViewOptions()
    stretch = viewing.stretch or spec.stretch
    if not viewing.bands:
        return Bands(spec.bands, stretch, spec.imagery.band_count)
    if channels_for(viewing.bands) != spec.channels:
        raise UserError(
            f"--bands names {len(viewing.bands)} bands, and the model takes "
            f"{len(spec.bands) or 3}: name that many."
        )
    return Bands(tuple(map(int, viewing.bands)), stretch)


def overlap_for(spec: ModelSpec, viewing: ViewOptions) -> float:
    """The share of a tile that its neighbour also sees: by default, room for a large object."""
    large = spec.imagery.large_object or np.max(spec.head.anchors)
    return viewing.overlap or float(np.clip(large / spec.image_size, MIN_OVERLAP, MAX_OVERLAP))
