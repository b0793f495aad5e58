"""Holds a SavedModel to `detect` with the float model."""

import tempfile
from pathlib import Path

import numpy as np
import tensorflow as tf
from PIL import Image

import yolo_rs
from yolo_rs.geometry.upright import iou

# Mode, format and how many times its size.
KINDS = [
    ("RGB", "JPEG", 1), ("RGBA", "PNG", 1), ("L", "PNG", 1.3), ("RGB", "PNG", 0.3),
    ("L", "JPEG", 1), ("P", "PNG", 0.8), ("RGB", "JPEG", 1.4),
]  # fmt: skip


def assert_serves_the_same(model, version, images, **viewing):
    """In batches of 1, 2 and 7, of mixed sizes and modes. The two shrink to within a grey level."""
    serve = tf.saved_model.load(str(version)).signatures["serving_default"]
    sources = sorted(images.iterdir())
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, str(i)) for i in range(7)]
        for path, source, (mode, kind, zoom) in zip(
            paths, sources[:: len(sources) // 7], KINDS, strict=False
        ):
            image = Image.open(source)
            image.resize([int(zoom * side) for side in image.size]).convert(mode).save(path, kind)
        expected = yolo_rs.load(model, "float32", **viewing)(paths, 0.05)
        files = [path.read_bytes() for path in paths]
    assert any(map(len, expected))
    for batch in (1, 2, 7):
        outputs = {k: v.numpy() for k, v in serve(image_bytes=tf.constant(files[:batch])).items()}
        for i, ours in enumerate(expected[:batch]):
            count, sure = outputs["num_detections"][i], ours.where(ours.scores > 0.25)
            boxes, scores, labels = (outputs[k][i, :count] for k in ("boxes", "scores", "labels"))
            assert (scores > 0.3).sum() <= len(sure) <= (scores > 0.2).sum()
            for box, score, label in zip(sure.boxes, sure.scores, sure.labels, strict=True):
                twins = (iou(box[None], boxes)[0] > 0.8) & (labels == label.encode())
                assert np.abs(scores[twins] - score).min() < 0.03
