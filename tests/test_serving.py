"""What TF Serving reads beside the graph, and our client for a running server."""

import os
import shutil
import subprocess
import threading

import numpy as np
import pytest
import tensorflow as tf
from google.protobuf import text_format
from helpers import command, write
from PIL import Image
from stand_in import serving
from tensorflow_serving.apis import prediction_log_pb2
from tensorflow_serving.config import model_server_config_pb2

import yolo_rs
from yolo_rs.evaluation.scoring import evaluate
from yolo_rs.exporting import saved_model
from yolo_rs.exporting import serving as beside
from yolo_rs.imagery import photos
from yolo_rs.inference.runners import rest
from yolo_rs.networks import folding


def test_the_warm_up_requests_replay(fitted, served):
    replayed = set()
    for record in tf.data.TFRecordDataset(str(fitted / "export/1" / beside.WARMUP_FILE)):
        request = prediction_log_pb2.PredictionLog.FromString(record.numpy()).predict_log.request
        inputs = {name: tf.constant(tf.make_ndarray(t)) for name, t in request.inputs.items()}
        assert served.signatures[request.model_spec.signature_name](**inputs)["boxes"].shape[0] == 1
        replayed.add(request.model_spec.signature_name)
    assert replayed == {"serving_default", "serving_pixels"}


def test_the_configuration_parses_and_is_never_overwritten(fitted, tmp_path):
    text = (fitted / "export/models.config").read_text()
    (model,) = text_format.Parse(
        text, model_server_config_pb2.ModelServerConfig()
    ).model_config_list.config
    assert (model.name, model.base_path) == ("fitted", "/models/fitted")
    edited = write(tmp_path / "batching.config", "mine")
    beside.write_configs(tmp_path)
    assert edited.read_text() == "mine"


def test_the_printed_request_is_one_that_the_server_takes(served, shapes, tmp_path):
    if not shutil.which("curl"):
        pytest.skip("curl is not installed")
    shutil.copy(shapes / "images/0.png", tmp_path / "image.jpg")
    line = next(s for s in beside.instructions(tmp_path / "model", True).split("\n") if "curl" in s)
    with serving(served.signatures) as address:
        line = line.replace("http://localhost:8501/v1/models/model", address)
        answer = subprocess.check_output(["sh", "-c", line], cwd=tmp_path)
    assert b'"predictions"' in answer and b"=1+1" in answer


def test_an_export_holds_no_path_of_this_machine(fitted, shapes):
    for path in filter(os.path.isfile, (fitted / "export").rglob("*")):
        assert os.fsencode(shapes.parent) not in path.read_bytes(), path


def test_an_export_that_differs_from_its_model_never_appears(fitted, tmp_path, monkeypatch):
    def spoilt(model, honest=folding.for_export):
        folded = honest(model)
        folded.get_layer("output32").bias += 1
        return folded

    monkeypatch.setattr(folding, "for_export", spoilt)
    with pytest.raises(yolo_rs.UserError, match="differ from the model's"):
        saved_model.export(fitted, tmp_path)
    assert not list(tmp_path.iterdir())


def test_the_client_batches_and_gives_the_local_boxes(fitted, served, shapes, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(photos.read(shapes / "images/0.png"))).save(
        tmp_path / "a.jpg", exif=exif
    )
    paths, sizes = [tmp_path / "a.jpg", *sorted((shapes / "images").iterdir())], []
    with serving(
        served.signatures, before=lambda request: sizes.append(len(request["inputs"]))
    ) as address:
        remote = yolo_rs.load(address + ":predict")(paths)
        assert sizes == [1, 8, 1]
        assert evaluate(address, shapes)["map50"] > 0.95
    for theirs, ours in zip(remote, yolo_rs.load(fitted)(paths), strict=True):
        np.testing.assert_allclose(theirs.boxes, ours.boxes, atol=0.01)
        assert len(ours) >= 2 and theirs.labels.tolist() == ours.labels.tolist()


def test_the_client_passes_on_what_went_wrong(served, shapes, monkeypatch, capsys):
    with serving(served.signatures) as address:
        assert command("detect", shapes / "images", model=address + "2") == 2
        assert "answered 404: Servable not found for request" in capsys.readouterr().err
    with pytest.raises(yolo_rs.UserError, match="did not answer.*refused"):
        yolo_rs.load(address)
    with pytest.raises(yolo_rs.UserError, match="v1/models/NAME"):
        yolo_rs.load(address.partition("/v1")[0])
    monkeypatch.setattr(rest, "INFO_TIMEOUT", 0.05)
    given_up = threading.Event()
    with serving(served.signatures, before=lambda _: given_up.wait(30)) as address:
        with pytest.raises(yolo_rs.UserError, match="timed out"):
            yolo_rs.load(address)
        given_up.set()


def test_a_real_server_gives_the_shipped_models_boxes(real):
    """YOLO_RS_SERVER is the address of a TF Serving that holds an export of the shipped model."""
    if not os.environ.get("YOLO_RS_SERVER"):
        pytest.skip("YOLO_RS_SERVER is not set")
    image = min(real("rsod/images/val").iterdir())
    theirs, ours = yolo_rs.load(os.environ["YOLO_RS_SERVER"]), yolo_rs.load(precision="float32")
    np.testing.assert_allclose(theirs(image).boxes, ours(image).boxes, atol=0.5)
