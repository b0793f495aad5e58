"""Contrast stretching: which values of a deep image become 0 and 255.

Percentiles fail in two opposite ways. On even ground, such as the sea, they stretch the noise and
burn out the few objects. Under a cloud or beside a fill value, they leave the ground dark. The
`robust` stretch therefore runs from a band's darkest to its brightest values, but follows bright
outliers only as far as the ground's own contrast makes them plausible.

The functions here take `xp`, which is NumPy or TensorFlow's copy of it. So an exported graph
stretches with this very code.
"""

from typing import Any

import cv2
import numpy as np

from yolo_rs.config import ROBUST, parse_stretch
from yolo_rs.geometry import Array

# The limits come from about this many pixels.
_SAMPLE_PIXELS = 2**20
# Untagged fill is an image's lowest value if that is at most 0, or its highest if at least this.
_HIGH_FILL = 9999
# Values within this many times the ground's contrast of it are never outliers.
_FENCE = 1.7
# Outliers are followed up to this many times the median above the darkest value. On even ground
# they are the objects. On textured ground they are cloud or glint.
_REACH_IF_EVEN, _REACH_IF_TEXTURED = 12.0, 1.4
# On even ground with nothing on it, the noise becomes at most this many grey levels.
_MOST_NOISE = 24
# Under objects on even ground, the range reaches this share of itself further towards 0.
_HEADROOM = 0.4


def fixed_limits(stretch: str) -> tuple[float, float] | None:
    """The two values of a stretch such as `0,2047`. None if they depend on the image."""
    if stretch == ROBUST:
        return None
    low, high, are_percentiles = parse_stretch(stretch)
    return None if are_percentiles else (low, high)


def row_step(pixels: Any) -> Any:
    """A sample takes every so many rows of an image with this many pixels."""
    return pixels // _SAMPLE_PIXELS + 1


def _without_fill(sample: Any, xp: Any) -> Any:
    """Leaves out a collar that no nodata tag declares, unless that would leave a single value."""
    lowest, highest = xp.min(sample), xp.max(sample)
    low_fill = (xp.min(sample, axis=0) <= lowest) & (lowest <= 0)
    high_fill = (xp.max(sample, axis=0) >= highest) & (highest >= _HIGH_FILL)
    data = ~(low_fill | high_fill)
    first = sample[0]
    varied = xp.max(xp.where(data, first, lowest)) > xp.min(xp.where(data, first, highest))
    return data | ~varied


def _usual_step(values: Any, count: Any, apart: int, xp: Any) -> Any:
    """The median difference between pixels that are this far apart in a row."""
    earlier = xp.concatenate([values[:apart], values[:-apart]])
    return xp.sort(xp.abs(values - earlier))[count // 2]


def _robust(values: Any, xp: Any) -> tuple[Any, Any]:
    """The limits for one band, from a run of its pixels."""
    ordered, count = xp.sort(values), xp.count_nonzero(xp.isfinite(values))
    last = count - 1
    noise, texture = (_usual_step(values, count, apart, xp) for apart in (1, 24))
    dark, median, bright = (ordered[last * percent // 100] for percent in (10, 50, 80))
    contrast, level = bright - dark, xp.abs(median)
    low_fence, high_fence = dark - _FENCE * contrast, bright + _FENCE * contrast
    below, above = xp.count_nonzero(values < low_fence), xp.count_nonzero(values > high_fence)
    # One pixel in 5,000 may be hot or dead. Where outliers are rarer, only a fiftieth of them.
    darkest = ordered[xp.minimum(count // 5000, xp.where(below > 0, below // 50, count))]
    brightest = ordered[last - xp.minimum(count // 5000, xp.where(above > 0, above // 50, count))]
    brightest_inlier = ordered[last - above - count // 5000]

    # Ground is even if distant pixels differ no more than neighbours, or all are much alike.
    even = (texture <= 1.3 * noise) | (contrast < 0.12 * level)
    # Radiance is never negative, so down to 0 a dark outlier is a shadow or water.
    low = xp.maximum(darkest, xp.minimum(low_fence, median - level))
    reach = xp.where(even, _REACH_IF_EVEN * level, _REACH_IF_TEXTURED * level)
    high = xp.minimum(brightest, xp.maximum(brightest_inlier, low + reach))
    # Even ground would otherwise be black, and the objects on it harsher than in any photograph.
    lower = xp.maximum(low - _HEADROOM * (high - low), xp.minimum(low, median - level))
    low = xp.where(even & (above > 0), lower, low)
    calm = xp.maximum(high, low + noise * (255 / _MOST_NOISE))
    return low, xp.where(even & (above < 1), calm, high)


def _percentile(values: Any, percent: float, xp: Any) -> Any:
    """Interpolated between the two nearest values, as `numpy.percentile` does."""
    ordered = xp.sort(values)
    at = xp.asarray(xp.count_nonzero(xp.isfinite(values)) - 1, "float32") * (percent / 100)
    below, above = (ordered[xp.asarray(i, "int64")] for i in (xp.floor(at), xp.ceil(at)))
    return below + (above - below) * (at - xp.floor(at))


def from_sample(sample: Any, stretch: str, xp: Any = np) -> Any:
    """The limits of `robust` or of percentiles, [2, bands].

    `sample` is float32 [bands, n], with n > 0: whole rows of valid pixels, one after the other.
    """
    bands = [sample[i] for i in range(sample.shape[0])]
    if stretch == ROBUST:
        data = _without_fill(sample, xp)
        pairs = [_robust(band[data], xp) for band in bands]
    else:
        low, high, _ = parse_stretch(stretch)
        pairs = [(_percentile(band, low, xp), _percentile(band, high, xp)) for band in bands]
    return xp.stack([xp.stack(pair) for pair in pairs], axis=1)


def to_8_bits(planes: Array, limits: Array | None) -> list[Array]:
    """[bands, height, width] to uint8 planes. Without limits they are that already."""
    if limits is None:
        return list(planes)
    if planes.dtype not in (np.uint8, np.uint16, np.int16, np.float32, np.float64):
        planes = planes.astype(np.float64)
    result = []
    for plane, low, high in zip(planes, *np.broadcast_to(limits, (2, len(planes))), strict=True):
        low, high = float(low), float(high)
        gain = 255 / (high - low) if high > low else 0.0
        if plane.dtype.kind == "f":  # OpenCV rounds through 32-bit integers, which would wrap.
            plane = np.clip(plane, low, high)
        result.append(cv2.addWeighted(plane, gain, plane, 0, -low * gain, dtype=cv2.CV_8U))
    return result
