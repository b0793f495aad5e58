"""The serving signatures: images in, final detections out."""

from collections.abc import Callable

from yolo_rs import runs
from yolo_rs.backend import tf
from yolo_rs.exporting import graph_nms, images
from yolo_rs.spec import ModelSpec

Outputs = dict[str, tf.Tensor]


# What each shape adds to the outputs.
_MORE = {"upright": {}, "oriented": {"corners": tf.float32}, "point": {"points": tf.float32}}


def _in_image(boxes: tf.Tensor, layout: tf.Tensor, shape: str) -> tuple[Outputs, tf.Tensor]:
    """The twin of `Detections.in_image`. Also returns which boxes reach into the image."""
    offset, gain, bounds = tf.unstack(layout)
    if shape == "oriented":
        corners = (graph_nms.corners_of(boxes) - offset[:2]) / gain[:2]
        boxes = tf.concat([tf.reduce_min(corners, axis=1), tf.reduce_max(corners, axis=1)], axis=1)
    else:
        boxes = (boxes - offset) / gain
    clipped = tf.clip_by_value(boxes, 0.0, bounds)
    inside = tf.reduce_all(clipped[:, 2:] > clipped[:, :2], axis=1)
    if shape == "point":
        centres = (boxes[:, :2] + boxes[:, 2:]) / 2
        points = tf.clip_by_value(centres, 0.0, bounds[:2])
        return {"boxes": boxes + tf.tile(points - centres, (1, 2)), "points": points}, inside
    return {"boxes": boxes, "corners": corners} if shape == "oriented" else {
        "boxes": clipped
    }, inside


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
        boxes, scores, layout = item
        # One more than the limit shows whether any was cut off.
        found = graph_nms.suppress(boxes, scores, floor, spec.nms_iou, limit + 1)
        cut_early = tf.reduce_any(tf.math.bincount(found["classes"]) > limit)
        placed, inside = _in_image(found["boxes"], layout, spec.head.shape)
        found |= placed
        found["labels"] = tf.gather(tf.constant(spec.classes), found["classes"])
        rows = tf.where(inside)[:, 0]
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
            types |= _MORE[spec.head.shape]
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
