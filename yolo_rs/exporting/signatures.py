"""The serving signatures: images in, final detections out."""

from collections.abc import Callable

from yolo_rs import runs
from yolo_rs.backend import tf
from yolo_rs.exporting import images
from yolo_rs.spec import ModelSpec

Outputs = dict[str, tf.Tensor]


def suppress(boxes: tf.Tensor, scores: tf.Tensor, floor: float, iou: float, limit: int) -> Outputs:
    """The twin of `geometry.nms.select`, with at most `limit` boxes of each class."""
    likely = tf.where(tf.reduce_max(scores, axis=1) > floor)[:, 0]
    boxes, scores = tf.gather(boxes, likely), tf.gather(scores, likely)
    kept = []
    for index, column in enumerate(tf.unstack(scores, axis=1)):
        rows = tf.image.non_max_suppression(boxes, column, limit, iou, floor)
        kept.append(tf.stack([rows, tf.fill(tf.shape(rows), index)], axis=1))
    pairs = tf.concat(kept, axis=0)
    pairs = tf.gather(pairs, tf.argsort(tf.gather_nd(scores, pairs), direction="DESCENDING"))
    return {
        "boxes": tf.gather(boxes, pairs[:, 0]),
        "scores": tf.gather_nd(scores, pairs),
        "classes": pairs[:, 1],
    }


def signatures(
    candidates: tf.function, spec: ModelSpec, floor: float, limit: int, whole: bool = False
) -> dict[str, tf.types.experimental.PolymorphicFunction]:
    size = spec.image_size

    def prepare(image: tf.Tensor, may_be_tile: bool) -> tuple[tf.Tensor, tf.Tensor]:
        layout = images.layout_of(image, spec, whole, may_be_tile)
        square = images.letterbox(image, layout, size)
        parts = (layout.offset, layout.gain, layout.limit)
        return square, tf.stack([tf.cast(tf.stack(part), tf.float32) for part in parts])

    def finish(item: tuple[tf.Tensor, tf.Tensor, tf.Tensor]) -> Outputs:
        boxes, scores, (offset, gain, bounds) = item[0], item[1], tf.unstack(item[2])
        # One more than the limit shows whether any was cut off.
        found = suppress(boxes, scores, floor, spec.nms_iou, limit + 1)
        cut_early = tf.reduce_any(tf.math.bincount(found["classes"]) > limit)
        found["boxes"] = tf.clip_by_value((found["boxes"] - offset) / gain, 0.0, bounds)
        found["labels"] = tf.gather(tf.constant(spec.classes), found["classes"])
        rows = tf.where(tf.reduce_all(found["boxes"][:, 2:] > found["boxes"][:, :2], axis=1))[:, 0]
        count = tf.minimum(tf.size(rows), limit)
        padded = {}
        for name, values in found.items():
            padding = tf.zeros([limit - count, *values.shape[1:]], values.dtype)
            values = tf.concat([tf.gather(values, rows[:limit]), padding], axis=0)
            padded[name] = tf.ensure_shape(values, [limit, *values.shape[1:]])
        return padded | {"num_detections": count, "truncated": cut_early | (tf.size(rows) > limit)}

    def signature(
        given: tf.TensorSpec, to_image: Callable[[tf.Tensor], tf.Tensor], may_be_tile: bool = False
    ) -> tf.function:
        def detect(batch: tf.Tensor) -> Outputs:
            squares, layouts = tf.map_fn(
                lambda item: prepare(to_image(item), may_be_tile),
                batch,
                fn_output_signature=(tf.uint8, tf.float32),
            )
            types = {"boxes": tf.float32, "scores": tf.float32, "classes": tf.int32}
            types |= {"labels": tf.string, "num_detections": tf.int32, "truncated": tf.bool}
            return tf.map_fn(finish, (*candidates(squares), layouts), fn_output_signature=types)

        return tf.function(detect, input_signature=[given], autograph=False)

    pixels = tf.TensorSpec([None, None, None, spec.channels], tf.uint8, "images")
    if spec.takes_files:
        files = tf.TensorSpec([None], tf.string, "image_bytes")
        encoded = {
            "serving_default": signature(files, images.decode),
            "serving_tiles": signature(files, lambda f: tf.io.decode_png(f, 3), may_be_tile=True),
        }
    else:  # REST carries no uint16.
        bands = tf.TensorSpec([None, None, None, spec.served_bands], tf.float32, "bands")
        encoded = {"serving_default": signature(bands, lambda x: images.from_bands(x, spec))}
    return encoded | {
        "serving_pixels": signature(pixels, tf.identity, may_be_tile=True),
        # The server's metadata has no room for the classes, input size and scale.
        "serving_info": tf.function(
            lambda anything: {"info": tf.fill(tf.shape(anything), runs.as_json(spec))},
            input_signature=[tf.TensorSpec([None], tf.string, "anything")],
            autograph=False,
        ),
    }
