"""What TF Serving reads beside the graph, and our client for a running server."""

import base64
import json
import os
import shutil
import subprocess
import threading
import urllib.request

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
    with serving(served.signatures, before=lambda _: given_up.wait(30) and None) as address:
        with pytest.raises(yolo_rs.UserError, match="timed out"):
            yolo_rs.load(address)
        given_up.set()


@pytest.fixture
def no_waiting(monkeypatch):
    monkeypatch.setattr(rest, "WAITS", (0, 0, 0))


def test_the_client_tries_again_and_halves_a_batch_that_times_out(served, shapes, no_waiting):
    paths, troubles = sorted((shapes / "images").iterdir()), [503, 429]

    def troubled(request):
        if request["signature_name"] == "serving_info":
            return None
        if troubles:
            return troubles.pop(), {"error": "The batch scheduling queue is full"}
        return len(request["inputs"]) > 2 and (504, {"error": "Timed out waiting for notification"})

    with serving(served.signatures, before=troubled) as address:
        detector = yolo_rs.load(address)
        assert [len(found) >= 2 for found in detector(paths)] == [True] * 8 and not troubles
        troubles += [503] * 4
        with pytest.raises(yolo_rs.UserError, match="503: The batch scheduling queue"):
            detector(paths)


@pytest.mark.parametrize("behind_proxy", [False, True])
def test_the_client_never_mixes_two_versions(behind_proxy, served, shapes):
    loaded, image = [1], shapes / "images/0.png"
    description = json.loads(
        served.signatures["serving_info"](tf.constant([""]))["info"][0].numpy()
    )

    def other_weights(request):
        if loaded == [2] and request["signature_name"] == "serving_info":
            return 200, {"outputs": [json.dumps(description | {"checksums": {"weights": 1}})]}

    def version():
        return None if behind_proxy else loaded[0]

    with serving(served.signatures, before=other_weights, version=version) as address:
        detector = yolo_rs.load(address)
        assert len(detector(image)) == 2
        loaded[0] = 2
        with pytest.raises(yolo_rs.UserError, match="two versions must not be mixed"):
            detector(image)


@pytest.mark.parametrize(
    "change", [{"classes": [[7]]}, {"boxes": []}, {"scores": "high"}, {"truncated": []}]
)
def test_a_wrong_answer_is_refused(change, served, shapes):
    sound = {"boxes": [[[5, 5, 30, 30]]], "scores": [[0.9]], "classes": [[0]], "truncated": [False]}

    def answer(request):
        return request["signature_name"] != "serving_info" and (200, {"outputs": sound | change})

    with serving(served.signatures, before=answer) as address:
        with pytest.raises(yolo_rs.UserError, match="does not answer as TF Serving"):
            yolo_rs.load(address)(shapes / "images/0.png")
        change = {}
        assert len(yolo_rs.load(address)(shapes / "images/0.png", 0.25)) == 1


def test_the_server_is_set_up_for_long_and_large_requests(fitted, served, shapes):
    assert f"--rest_api_timeout_in_ms={rest.TIMEOUT}000" in beside.instructions(fitted, True)
    batching = (fitted / "export/batching.config").read_text()
    image = {"b64": base64.b64encode((shapes / "images/0.png").read_bytes()).decode()}
    with serving(served.signatures, batching=batching) as address:
        body = json.dumps({"inputs": [image] * 20}).encode()
        answer = json.load(urllib.request.urlopen(address + ":predict", body))
    assert len(answer["outputs"]["boxes"]) == 20


def test_a_real_server_gives_the_shipped_models_boxes(real):
    """YOLO_RS_SERVER is the address of a TF Serving that holds an export of the shipped model."""
    if not os.environ.get("YOLO_RS_SERVER"):
        pytest.skip("YOLO_RS_SERVER is not set")
    image = min(real("rsod/images/val").iterdir())
    theirs, ours = yolo_rs.load(os.environ["YOLO_RS_SERVER"]), yolo_rs.load(precision="float32")
    np.testing.assert_allclose(theirs(image).boxes, ours(image).boxes, atol=0.5)
