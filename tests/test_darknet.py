"""Darknet's files, against OpenCV's own implementation of the stock networks."""

import dataclasses

import cv2
import numpy as np
import pytest
import random_darknet
from helpers import command, write

import yolo_rs
from yolo_rs.config import load_config
from yolo_rs.errors import UserError
from yolo_rs.networks import build, build_network, darknet, weights
from yolo_rs.runs import Run
from yolo_rs.training import initial_weights

NAMES = ",".join(f"class{i}" for i in range(80))


def random_file(real, name, folder, convolutions=None):
    cfg, path = real(f"darknet/{name.replace('_', '-')}.cfg"), folder / "random.weights"
    random_darknet.write_weights(cfg, path, convolutions)
    return cfg, path


@pytest.mark.parametrize("name", ["yolov2", "yolov3_tiny", "yolov3", "yolov4"])
def test_boxes_and_scores_equal_opencvs(real, name, tmp_path):
    if not hasattr(cv2.dnn, "readNetFromDarknet"):
        pytest.skip("OpenCV 5 has no Darknet reader")
    cfg, path = random_file(real, name, tmp_path)
    config = load_config(name)
    size = config.image_size
    # OpenCV zeroes low scores unless the .cfg says not to.
    text = cfg.read_text().replace("thresh = .6", "")
    for header in ("[yolo]", "[region]"):
        text = text.replace(header, f"{header}\nthresh=0")
    peer = cv2.dnn.readNetFromDarknet(str(write(tmp_path / "stock.cfg", text)), str(path))
    image = cv2.resize(
        np.random.default_rng(0).integers(0, 255, (40, 40, 3), np.uint8), (size, size)
    )
    peer.setInput(cv2.dnn.blobFromImage(image, 1 / 255))
    theirs = np.vstack(sorted(peer.forward(peer.getUnconnectedOutLayersNames()), key=len)[::-1])

    stock_anchors = random_darknet.sections(cfg)[-1][1]["anchors"]
    settings = {"config": name, "classes": NAMES, "anchors": stock_anchors}
    assert command("convert", path, output=tmp_path / "run", **settings) == 0
    run = Run(tmp_path / "run")
    np.testing.assert_allclose(run.spec().head.anchors, config.head.anchors, rtol=1e-5)
    found = build.candidates(weights.load_network(run), run.spec(), image[None])
    boxes, scores = (part.numpy()[0] for part in found)

    assert 0.01 < theirs[:, 4].std() < 0.4, "the activations died or blew up"
    ours = np.hstack([(boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]]) / size
    np.testing.assert_allclose(ours, theirs[:, :4], atol=1e-3)
    # It always runs NMS in YOLOv2's last layer, which zeroes the losers.
    kept = (theirs[:, 5:] > 0) | (name != "yolov2")
    assert kept.mean() > 0.5
    np.testing.assert_allclose(scores[kept], theirs[:, 5:][kept], atol=1e-3)


@pytest.mark.parametrize(
    ("stock", "convolutions", "preset", "filled", "fresh"),
    [
        ("yolov3", 52, "rsod_dense", "stage5_res_3_expand", "stage3_dense_0_grow"),
        ("yolov4", 92, "nwpu_repdarknet", "top_down16_4", "r3_rep"),
    ],
)
def test_a_cut_file_starts_a_papers_network(
    real, stock, convolutions, preset, filled, fresh, tmp_path
):
    path = random_file(real, stock, tmp_path, convolutions)[1]
    config = load_config(preset, init=path)
    model = build_network(config, 1)
    result = initial_weights.initialise(model, config, ("a",))
    assert {"stem", filled} < {*result.filled} and {fresh, "output32"} < {*result.fresh}
    np.testing.assert_array_equal(
        model.get_layer("stem_bn").beta, np.fromfile(path, "<f4", 32, offset=20)
    )


def test_old_headers_load_and_wrong_files_are_refused(real, tmp_path, capsys):
    path = random_file(real, "yolov3_tiny", tmp_path)[1]
    content, config = path.read_bytes(), load_config("yolov3_tiny")
    old = write(tmp_path / "old.weights", np.int32([0, 1, 0, 0]).tobytes() + content[20:])
    assert darknet.read_weights(old, config)[1] == 80
    for broken in (content[:-4], content + bytes(4), content[:20], b"<html>Not found</html>"):
        with pytest.raises(UserError, match="bad.weights"):
            darknet.read_weights(write(tmp_path / "bad.weights", broken), config)
    with pytest.raises(UserError, match="wrong length for yolov3 "):
        darknet.read_weights(path, dataclasses.replace(config, network="yolov3"))
    assert (
        command("convert", path, config="yolov3_tiny", classes="a,b", output=tmp_path / "run") == 2
    )
    assert "has 80 classes" in capsys.readouterr().err


def test_a_users_darknet_model_detects_and_exports(real, tmp_path):
    path = random_file(real, "yolov3_tiny", tmp_path)[1]
    names = write(tmp_path / "obj.names", NAMES.replace(",", "\r\n"))
    settings = {"config": "yolov3_tiny", "classes": names, "image_size": 64}
    assert command("convert", path, output=tmp_path / "run", **settings) == 0
    assert command("export", model=tmp_path / "run", output=tmp_path / "served") == 0
    image = np.random.default_rng(0).integers(0, 255, (64, 64, 3), np.uint8)
    run, served = (yolo_rs.load(tmp_path / name)(image) for name in ("run", "served"))
    assert len(run) > 20
    np.testing.assert_allclose(served.scores[:20], run.scores[:20], atol=1e-4)
