import contextlib
import io
import json
import struct
import subprocess
import sys

import cv2
import numpy as np
import pytest
import tensorflow as tf
from helpers import command, lattice, letterbox, picture, write
from parity import assert_serves_the_same
from PIL import Image

import yolo_rs
from yolo_rs.config import load_config
from yolo_rs.errors import UserError
from yolo_rs.exporting import graph_nms, images, verify
from yolo_rs.geometry import nms
from yolo_rs.geometry.letterbox import Letterbox
from yolo_rs.imagery import photos, policy, sources
from yolo_rs.imagery.bands import Bands
from yolo_rs.networks.build import candidates
from yolo_rs.networks.weights import load_network
from yolo_rs.runs import Run
from yolo_rs.spec import Imagery

# As TF Serving does it: a session, tensor names, and none of our code.
AS_THE_SERVER = """
import json, sys
import tensorflow.compat.v1 as tf
with tf.Session(graph=tf.Graph()) as session:
    graph = tf.saved_model.load(session, ["serve"], sys.argv[1])
    signature = graph.signature_def["serving_default"]
    feed = {signature.inputs["image_bytes"].name: [open(f, "rb").read() for f in sys.argv[2:]]}
    found = session.run({name: t.name for name, t in signature.outputs.items()}, feed)
functions = graph.graph_def.library.function
assert not any(f.attr["_XlaMustCompile"].b for f in functions if "_XlaMustCompile" in f.attr)
assert "yolo_rs" not in sys.modules
print(json.dumps({k: [str(v.dtype), v.tolist()] for k, v in found.items()}, default=bytes.decode))
"""


def test_a_server_gets_the_detectors_boxes(fitted, shapes, tmp_path):
    assert_serves_the_same(fitted, fitted / "export/1", shapes / "images")
    source = Image.open(shapes / "images/0.png")
    kinds = {"a.jpg": source.resize((223, 267)), "b.png": source.convert("RGBA")}
    kinds |= {"c.png": source.convert("L"), "d.png": source.resize((60, 72))}
    kinds |= {"e.png": Image.new("RGB", (250, 20), (45, 45, 45))}
    for name, image in kinds.items():
        image.save(tmp_path / name)
    paths = [tmp_path / name for name in kinds]
    arguments = [sys.executable, "-c", AS_THE_SERVER, fitted / "export/1", *paths]
    outputs = json.loads(subprocess.run(arguments, capture_output=True, check=True).stdout)
    assert {name: dtype for name, (dtype, _) in outputs.items()} == {
        "boxes": "float32", "scores": "float32", "classes": "int32", "labels": "object",
        "num_detections": "int32", "truncated": "bool",
    }  # fmt: skip
    outputs = {name: np.array(values) for name, (_, values) in outputs.items()}
    assert outputs["boxes"].shape == (5, 2000, 4) and not outputs["truncated"].any()
    expected = yolo_rs.load(fitted)(paths, 0.25)
    assert len(expected[0]) == 2
    for i, found in enumerate(expected):
        keep = outputs["scores"][i] > 0.25
        np.testing.assert_allclose(outputs["boxes"][i, keep], found.boxes, atol=0.5)
        np.testing.assert_allclose(outputs["scores"][i, keep], found.scores, atol=0.01)
        assert outputs["labels"][i, keep].tolist() == found.labels.tolist()
        assert (outputs["scores"][i] > 0).sum() == outputs["num_detections"][i]


@pytest.mark.parametrize("size", [(1075, 923), (50, 77), (416, 100), (3, 900)])
@pytest.mark.parametrize(("mode", "kind"), [("RGB", "JPEG"), ("CMYK", "JPEG"), ("RGBA", "PNG")])
def test_the_graph_sees_the_same_pixels(size, mode, kind, tmp_path):
    noise = np.random.default_rng(0).integers(0, 255, (size[1], size[0], 4), np.uint8)
    Image.fromarray(noise).convert(mode).save(tmp_path / "a", kind)
    ours = letterbox(tmp_path / "a", 416)[0]
    image = images.decode(tf.constant((tmp_path / "a").read_bytes()))
    theirs = images.letterbox(image, Letterbox.fit(*tf.constant(size, tf.int64), 416), 416)
    assert np.abs(theirs.numpy().astype(int) - ours).max() <= 2


@pytest.mark.parametrize(
    ("bands", "stretch"), [("4,1,2,3", "2%,98%"), ("2", "100,900"), ("3,2,1", "robust")]
)
def test_the_graph_picks_and_stretches_bands_as_the_detector_does(bands, stretch):
    values = np.random.default_rng(0).uniform(0, 1000, (40, 50, 4)).astype(np.float32)
    values[:9], values[9:12], values[12, :9] = np.nan, -9999, 30_000
    config = load_config(bands=bands, stretch=stretch)
    image = sources.open_image(values, Bands(tuple(map(int, config.bands)), stretch))
    ours = image.read((0, 0, 50, 40), 50, 40).pixels
    assert (
        np.abs(
            images.from_bands(tf.constant(values), config.model_spec(("a",))).numpy()
            - ours.astype(int)
        ).max()
        <= 1
    )


def test_the_graphs_nms_equals_the_detectors():
    random = np.random.default_rng(0)
    boxes = np.float32(np.tile(lattice(1000), (3, 1)) + random.normal(0, 1, (3000, 4)))
    scores = np.float32(random.permutation(6000).reshape(3000, 2) / 6000)
    theirs = graph_nms.suppress(tf.constant(boxes), tf.constant(scores), 0.1, 0.6, 5000)
    for name, ours in zip(theirs, nms.select(boxes, scores, 0.1, 0.6), strict=True):
        np.testing.assert_array_equal(theirs[name], ours)


@pytest.mark.parametrize("number", range(1, 9))
@pytest.mark.parametrize(("kind", "order"), [("JPEG", "<"), ("JPEG", ">"), ("PNG", ">")])
def test_the_graph_turns_a_photograph_upright(number, kind, order, tmp_path):
    exif = Image.Exif()
    exif.endian, exif[0x010F], exif[0x0112] = order, "A maker", number
    path = picture(tmp_path / "a", (40, 24), format=kind, exif=exif)
    np.testing.assert_array_equal(images.decode(tf.constant(path.read_bytes())), photos.read(path))


@pytest.mark.parametrize(
    "imagery", [Imagery(0.4, 1600, whole_from=700), Imagery(1.3, 0), Imagery()]
)
def test_the_graph_shows_an_image_as_the_detector_does_or_refuses(imagery):
    info = load_config(image_size=416).model_spec(("a",), imagery)
    for side in (3, 256, 320, 321, 416, 699, 700, 1600, 1601, 9000):
        size, image = (side, side // 2 + 1), tf.zeros((side // 2 + 1, side, 1), tf.uint8)
        shown = policy.present(info, size)
        if shown.tiled:
            with pytest.raises(tf.errors.InvalidArgumentError, match="too large.*--whole"):
                images.layout_of(image, info, whole=False, may_be_tile=False)
            continue
        ours = sources.open_image(image.numpy()[..., 0], Bands()).letterbox(416, shown.scale)[1]
        assert [*map(int, images.layout_of(image, info, False, False))] == [*ours]


def deep_png():
    return cv2.imencode(".png", np.zeros((4, 4), np.uint16))[1].tobytes()


def huge_png():
    Image.new("RGB", (4, 4)).save(file := io.BytesIO(), "PNG")
    return file.getvalue()[:16] + struct.pack(">II", 30_000, 30_000) + file.getvalue()[24:]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "not a JPEG"),
        (b"text" * 20, "not a JPEG"),
        (huge_png(), "megapixels"),
        (deep_png(), "16-bit"),
    ],
)
def test_a_bad_request_fails_with_its_cause(served, content, cause):
    with pytest.raises(tf.errors.InvalidArgumentError, match=cause):
        served.signatures["serving_default"](image_bytes=tf.constant([content]))


def test_export_takes_the_next_version_and_flags_truncation(fitted, shapes, tmp_path, capsys):
    kept = write(tmp_path / "7/theirs", "kept")
    assert command("export", model=fitted, output=tmp_path, limit=1) == 0
    assert capsys.readouterr().out == f"{tmp_path}/8\n" and kept.read_text() == "kept"
    assert sorted(path.name for path in tmp_path.iterdir()) == [
        "7",
        "8",
        "batching.config",
        "models.config",
    ]
    loaded = tf.saved_model.load(str(tmp_path / "8"))
    found = loaded.signatures["serving_pixels"](images=photos.read(shapes / "images/0.png")[None])
    assert found["truncated"][0] and found["num_detections"][0] == 1


@pytest.mark.parametrize(("share", "passes"), [(0.01, True), (0.06, False)])
def test_an_export_is_refused_if_one_edge_of_a_box_has_moved(fitted, share, passes):
    spec, network = Run(fitted).spec(), load_network(Run(fitted))
    boxes, scores = (x.numpy() for x in candidates(network, spec, verify.trial_image(spec)))
    widths = boxes[0, :, 2] - boxes[0, :, 0]
    boxes[0, widths.argmax(), 2] += share * widths.max()
    with contextlib.nullcontext() if passes else pytest.raises(UserError, match="boxes differ"):
        verify.check_candidates(network, spec, boxes, scores)


def test_the_trial_image_causes_no_warning_about_the_limit(fitted, tmp_path, capsys):
    assert command("export", model=fitted, output=tmp_path, limit=1, score=1e-6) == 0
    assert "--limit" not in capsys.readouterr().err
