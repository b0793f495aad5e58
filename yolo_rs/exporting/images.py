"""Decoding and letterboxing inside a graph: the twin of `imagery`, held to it by tests."""

import numpy as np

from yolo_rs.backend import tf
from yolo_rs.geometry.letterbox import PAD_VALUE, Letterbox
from yolo_rs.imagery import jpeg, orientation, policy, stretching
from yolo_rs.imagery.photos import MAX_PIXELS
from yolo_rs.spec import ModelSpec

# EXIF stands within this many bytes of the start of a file.
_HEAD = 2**17
_USE_THE_CLIENT = "`python -m yolo_rs.detect --model=ADDRESS`"


def _require(condition: tf.Tensor, message: str, value: tf.Tensor) -> tf.Tensor:
    """`value`, once `condition` is known to hold."""
    with tf.control_dependencies([tf.debugging.Assert(condition, [message])]):
        return tf.identity(value)


def _within_limit(height_and_width: tf.Tensor, content: tf.Tensor) -> tf.Tensor:
    pixels = tf.reduce_prod(tf.cast(height_and_width, tf.float64))
    message = f"The image is past the limit of {MAX_PIXELS // 10**6} megapixels: cut it into tiles."
    return _require(pixels <= MAX_PIXELS, message, content)


def _decode_jpeg(content: tf.Tensor) -> tf.Tensor:
    content = _within_limit(tf.io.extract_jpeg_shape(content)[:2], content)
    content = tf.strings.join([content, jpeg.END])
    return tf.io.decode_jpeg(content, channels=3, dct_method="INTEGER_ACCURATE")


def _decode_png(content: tf.Tensor) -> tf.Tensor:
    is_png = (tf.strings.substr(content, 0, 4) == b"\x89PNG") & (tf.strings.length(content) > 24)
    content = _require(is_png, "The bytes are not a JPEG or PNG image.", content)
    deep = tf.strings.substr(content, 24, 1) == b"\x10"
    content = _require(~deep, f"A 16-bit PNG needs a stretch: use {_USE_THE_CLIENT}.", content)
    size = tf.io.decode_raw(tf.strings.substr(content, 16, 8), tf.int32, little_endian=False)
    rgba = tf.io.decode_png(_within_limit(size, content), channels=4)

    def on_white() -> tf.Tensor:
        alpha = tf.cast(rgba[..., 3:], tf.float32) / 255
        return tf.cast(
            tf.cast(rgba[..., :3], tf.float32) * alpha + 255 * (1 - alpha) + 0.5, tf.uint8
        )

    return tf.cond(tf.reduce_min(rgba[..., 3]) < 255, on_white, lambda: rgba[..., :3])


def _exif_orientation(content: tf.Tensor) -> tf.Tensor:
    """From 1 to 8. EXIF is a small TIFF, whose first table has 12 bytes for each tag."""
    head = tf.cast(tf.io.decode_raw(content, tf.uint8, fixed_length=_HEAD), tf.int32)

    def follows(marker: bytes) -> tf.Tensor:
        return tf.reduce_all(
            [tf.roll(head, len(marker) - i, 0) == b for i, b in enumerate(marker)], 0
        )

    marked = tf.where(tf.io.is_jpeg(content), follows(b"Exif\0\0"), follows(b"eXIf"))
    start = tf.argmax(tf.cast(marked, tf.int32), output_type=tf.int32)
    big_endian = head[start] == ord("M")

    def two_bytes(at: tf.Tensor) -> tf.Tensor:
        first, second = (tf.gather(head, tf.minimum(start + at + i, _HEAD - 1)) for i in (0, 1))
        return tf.where(big_endian, 256 * first + second, 256 * second + first)

    table = two_bytes(tf.where(big_endian, 6, 4))
    entries = table + 2 + 12 * tf.range(two_bytes(table))
    value = tf.reduce_max(tf.where(two_bytes(entries) == 0x0112, two_bytes(entries + 8), 0))
    is_exif = marked[start] & (two_bytes(2) == 42)
    return tf.where(is_exif & (value >= 1) & (value <= 8), value, 1)


def decode(content: tf.Tensor) -> tf.Tensor:
    """JPEG or PNG bytes to the upright image, uint8 [height, width, 3]."""
    image = tf.cond(
        tf.io.is_jpeg(content), lambda: _decode_jpeg(content), lambda: _decode_png(content)
    )
    turns = tf.constant([orientation.TURNS[number] for number in range(1, 9)])
    transposed, across, down = tf.unstack(turns[_exif_orientation(content) - 1])
    turned = tf.cond(transposed, lambda: tf.transpose(image, (1, 0, 2)), lambda: image)
    mirrored = tf.cond(across, lambda: tf.reverse(turned, [1]), lambda: turned)
    return tf.cond(down, lambda: tf.reverse(mirrored, [0]), lambda: mirrored)


def from_bands(image: tf.Tensor, spec: ModelSpec) -> tf.Tensor:
    """A scene's own values, float32 [height, width, bands], to what the network sees."""
    if spec.bands:
        image = tf.gather(image, [band - 1 for band in spec.bands], axis=2)
    valid, count = tf.reduce_all(tf.math.is_finite(image), axis=2), image.shape[2]
    stretch = "0,255" if spec.stretch == "auto" else spec.stretch
    if fixed := stretching.fixed_limits(stretch):
        low, high = fixed
    else:
        step = stretching.row_step(tf.size(valid))
        values = tf.reshape(image[::step], (-1, count))[tf.reshape(valid[::step], [-1])]
        values = tf.cond(tf.size(values) > 0, lambda: values, lambda: tf.zeros((1, count)))
        limits = stretching.from_sample(tf.transpose(values), stretch, tf.experimental.numpy)
        low, high = tf.unstack(tf.cast(limits, tf.float32), 2)
    scaled = tf.math.divide_no_nan(255.0 * (image - low), tf.cast(high - low, tf.float32))
    pixels = tf.where(valid[..., None], tf.clip_by_value(scaled + 0.5, 0, 255), PAD_VALUE)
    pixels = tf.cast(pixels, tf.uint8)
    return tf.tile(pixels, (1, 1, 3)) if pixels.shape[2] == 1 else pixels


def layout_of(image: tf.Tensor, spec: ModelSpec, whole: bool, may_be_tile: bool) -> Letterbox:
    """Where an image goes on the input: the twin of `policy.present`. Tiling it is an error.

    With `may_be_tile`, an image of just the input's size is taken as it is.
    """
    image = _require(tf.size(image, tf.int64) > 0, "The image has no pixels.", image)
    height, width = tf.unstack(tf.shape(image, tf.int64)[:2])
    size, imagery, longest = spec.image_size, spec.imagery, tf.maximum(width, height)
    if whole:
        return Letterbox.fit(width, height, size)
    fills = (longest >= imagery.whole_from) & (longest <= imagery.whole_up_to)
    fills |= (width == size) & (height == size) & may_be_tile
    scale = policy.trained_scale(imagery, None)
    fitting = int(np.ceil((size + 0.5) / scale[0])) - 1
    width = _require(
        fills | (longest <= fitting),
        f"The image is too large to be seen whole, and would lose its small objects. Send up to "
        f"{max(fitting, imagery.whole_up_to)} px a side, scan it with {_USE_THE_CLIENT}, or export "
        "with --whole.",
        width,
    )
    ways = Letterbox.fit(width, height, size), Letterbox.at_scale(width, height, size, scale)
    return Letterbox(*(tf.where(fills, one, other) for one, other in zip(*ways, strict=True)))


def letterbox(image: tf.Tensor, layout: Letterbox, size: int) -> tf.Tensor:
    target = tf.cast([layout.height, layout.width], tf.int32)
    inner = tf.cond(
        (layout.width < layout.source_width) | (layout.height < layout.source_height),
        lambda: tf.image.resize(image, target, "area"),
        lambda: tf.image.resize(image, target, "bilinear"),
    )
    margins = [
        [layout.top, size - layout.height - layout.top],
        [layout.left, size - layout.width - layout.left],
        [tf.constant(0, tf.int64)] * 2,
    ]
    square = tf.pad(tf.cast(inner + 0.5, tf.uint8), margins, constant_values=PAD_VALUE)
    return tf.ensure_shape(square, (size, size, image.shape[-1]))
