"""How an image is shown to a model: which bands, and whole or in tiles at which scale."""

import numpy as np

from yolo_rs.boxes import Array
from yolo_rs.config import MAX_SCALE, Viewing
from yolo_rs.errors import UserError
from yolo_rs.imagery.bands import Bands, Misfit
from yolo_rs.imagery.image import Image
from yolo_rs.runs import ModelInfo

# An image is still shown whole if that is within this factor of the model's resolution.
_NEAR = 1.5
# Past the upper limit, a scan takes longer and finds little more.
MIN_OVERLAP, MAX_OVERLAP = 0.2, 0.35


def bands_for(viewing: Viewing, info: ModelInfo) -> Bands:
    config, stretch = info.config, viewing.stretch or info.config.stretch
    if not viewing.bands:
        return Bands(tuple(map(int, config.bands)), stretch, info.imagery.band_count)
    if (len(viewing.bands) if len(viewing.bands) > 1 else 3) != config.channels:
        raise UserError(
            f"--bands names {len(viewing.bands)} bands, and the model takes "
            f"{len(config.bands) or 3}: name that many."
        )
    return Bands(tuple(map(int, viewing.bands)), stretch)


def overlap_for(viewing: Viewing, info: ModelInfo) -> float:
    """By default, enough to hold a large object whole."""
    large = info.imagery.large_object or np.max(info.config.anchor_sizes)
    return viewing.overlap or float(
        np.clip(large / info.config.image_size, MIN_OVERLAP, MAX_OVERLAP)
    )


def scale_for(
    viewing: Viewing, info: ModelInfo, image: Image, is_part: bool
) -> tuple[Array, str] | None:
    """The scale across and down at which to tile an image, and why. Nothing means whole."""
    imagery, as_whole = info.imagery, info.config.image_size / image.longest
    small = image.longest <= imagery.whole_up_to
    if viewing.scale:
        return np.full(2, viewing.scale), "as --scale asks"
    if image.place and imagery.resolution and not viewing.whole:
        scale = imagery.scale_for(image.place)
        why = f"from {image.place.resolution:.3g} m a pixel to the model's {imagery.resolution:.3g}"
        if scale.max() > MAX_SCALE:
            raise Misfit(f"it is too coarse to enlarge {why}; --scale overrides that")
        if not small or np.abs(np.log(scale / as_whole)).max() > np.log(_NEAR):
            return scale, why
    if not (small or viewing.whole):
        known = "as the model was trained" if imagery.scale else "as the model stores no scale"
        return imagery.scale_for(image.place), known
    return (np.full(2, as_whole), "as if it were whole") if is_part else None
