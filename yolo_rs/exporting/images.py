"""Decoding and letterboxing inside a graph: the twin of `imagery`, held to it by tests."""

from yolo_rs.backend import tf
from yolo_rs.boxes import PAD_VALUE, Letterbox
from yolo_rs.config import Config, parse_stretch
from yolo_rs.imagery.photos import MAX_PIXELS
from yolo_rs.imagery.sources import SAMPLE_PIXELS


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
    return tf.io.decode_jpeg(content, channels=3, dct_method="INTEGER_ACCURATE")


def _decode_png(content: tf.Tensor) -> tf.Tensor:
    is_png = (tf.strings.substr(content, 0, 4) == b"\x89PNG") & (tf.strings.length(content) > 24)
    content = _require(is_png, "The bytes are not a JPEG or PNG image.", content)
    size = tf.io.decode_raw(tf.strings.substr(content, 16, 8), tf.int32, little_endian=False)
    rgba = tf.io.decode_png(_within_limit(size, content), channels=4)

    def on_white() -> tf.Tensor:
        alpha = tf.cast(rgba[..., 3:], tf.float32) / 255
        return tf.cast(
            tf.cast(rgba[..., :3], tf.float32) * alpha + 255 * (1 - alpha) + 0.5, tf.uint8
        )

    return tf.cond(tf.reduce_min(rgba[..., 3]) < 255, on_white, lambda: rgba[..., :3])


def decode(content: tf.Tensor) -> tf.Tensor:
    """JPEG or PNG bytes to uint8 [height, width, 3]. EXIF orientation is not read."""
    is_jpeg = tf.io.is_jpeg(content)
    return tf.cond(is_jpeg, lambda: _decode_jpeg(content), lambda: _decode_png(content))


def _percentiles(values: tf.Tensor, shares: list[float]) -> tf.Tensor:
    """Of each column, interpolated as NumPy does. [n, bands] to [2, bands]."""
    ordered = tf.sort(values, axis=0)
    at = tf.constant(shares) / 100 * tf.cast(tf.shape(values)[0] - 1, tf.float32)
    below, above = (
        tf.gather(ordered, tf.cast(i, tf.int32)) for i in (tf.floor(at), tf.math.ceil(at))
    )
    return below + (above - below) * (at - tf.floor(at))[:, None]


def from_bands(image: tf.Tensor, config: Config) -> tf.Tensor:
    """A scene's own values, float32 [height, width, bands], to what the network sees."""
    if config.bands:
        image = tf.gather(image, [int(band) - 1 for band in config.bands], axis=2)
    valid = tf.reduce_all(tf.math.is_finite(image), axis=2)
    low, high, is_share = (
        (0, 255, False) if config.stretch == "auto" else parse_stretch(config.stretch)
    )
    if is_share:
        step = tf.cast(tf.sqrt(tf.cast(tf.size(valid), tf.float32) / SAMPLE_PIXELS), tf.int32) + 1
        values = tf.gather_nd(image, tf.where(valid[::step, ::step]) * tf.cast(step, tf.int64))
        values = tf.reshape(values, (-1, image.shape[2]))
        values = tf.cond(tf.size(values) > 0, lambda: values, lambda: tf.zeros((1, image.shape[2])))
        low, high = tf.unstack(_percentiles(values, [low, high]), 2)
    scaled = tf.math.divide_no_nan(255.0 * (image - low), tf.cast(high - low, tf.float32))
    pixels = tf.where(valid[..., None], tf.clip_by_value(scaled + 0.5, 0, 255), PAD_VALUE)
    pixels = tf.cast(pixels, tf.uint8)
    return tf.tile(pixels, (1, 1, 3)) if pixels.shape[2] == 1 else pixels


def letterbox(image: tf.Tensor, size: int) -> tuple[tf.Tensor, Letterbox]:
    image = _require(tf.size(image, tf.int64) > 0, "The image has no pixels.", image)
    shape = tf.shape(image, tf.int64)
    place = Letterbox.fit(shape[1], shape[0], size)
    target = tf.cast([place.height, place.width], tf.int32)
    inner = tf.cond(
        tf.reduce_max(shape[:2]) > size,
        lambda: tf.image.resize(image, target, "area"),
        lambda: tf.image.resize(image, target, "bilinear"),
    )
    margins = [
        [place.top, size - place.height - place.top],
        [place.left, size - place.width - place.left],
        [tf.constant(0, tf.int64)] * 2,
    ]
    square = tf.pad(tf.cast(inner + 0.5, tf.uint8), margins, constant_values=PAD_VALUE)
    return tf.ensure_shape(square, (size, size, image.shape[-1])), place
