import json
import subprocess
import sys

import numpy as np
import pytest
from helpers import command

import yolo_rs
from yolo_rs.config import load_config
from yolo_rs.exporting import equalising, litert
from yolo_rs.networks import folding
from yolo_rs.networks.build import build_network, output_layers, to_input


def test_float32_gives_the_runs_boxes(fitted, shapes, tmp_path):
    assert command("export", model=fitted, output=tmp_path, format="litert") == 0
    paths = sorted((shapes / "images").iterdir())
    lite, run = yolo_rs.load(tmp_path / "1/model.tflite"), yolo_rs.load(fitted)
    for theirs, ours in zip([*lite(paths), lite(paths[0])], run([*paths, paths[0]]), strict=True):
        np.testing.assert_allclose(theirs.boxes, ours.boxes, atol=0.01)
        np.testing.assert_allclose(theirs.scores, ours.scores, atol=1e-4)
    with pytest.raises(yolo_rs.UserError, match="another format"):
        litert.export(fitted, fitted / "export")
    (tmp_path / "1/model.tflite").write_bytes(b"damaged")
    with pytest.raises(yolo_rs.UserError, match="is damaged"):
        yolo_rs.load(tmp_path)


def test_int8_reports_its_cost_and_runs_without_tensorflow(fitted, shapes, tmp_path, capsys):
    assert command("export", "--int8", model=fitted, output=tmp_path, format="litert") == 0
    assert "in float32" in capsys.readouterr().err
    figures = json.loads((tmp_path / "1/assets.extra/int8.json").read_text())
    assert figures["int8"]["map50"] > 0.95
    assert figures["int8"]["map50_95"] > figures["float32"]["map50_95"] - 0.1
    weights = (fitted / "best.safetensors").stat().st_size
    assert (tmp_path / "1/model.tflite").stat().st_size < weights / 2
    code = "import sys; sys.modules['tensorflow'] = None; from yolo_rs.evaluate import main; main()"
    arguments = [sys.executable, "-c", code, f"--model={tmp_path}", f"--data={shapes}"]
    done = subprocess.run(arguments, capture_output=True, encoding="utf-8", check=True)
    assert "mAP" in done.stdout and "Traceback" not in done.stderr


@pytest.mark.parametrize("preset", ["fast", "rsod_yolov3_tiny", "nwpu_repdarknet"])
def test_equalising_leaves_a_networks_outputs_as_they_were(preset):
    network = build_network(load_config(preset, width=0.125, image_size=64), 2)
    random = np.random.default_rng(0)
    for layer in output_layers(network):  # As they start, they hardly respond.
        layer.set_weights([random.normal(size=w.shape) for w in layer.weights])
    folded, pixels = folding.for_export(network), random.integers(0, 256, (2, 64, 64, 3), np.uint8)
    convolutions = [layer for layer in folded.layers if isinstance(layer, folding.FoldedConv)]
    before, kernels = folded(to_input(pixels)), [np.array(x.kernel) for x in convolutions]
    equalising.equalise(folded, [*pixels])
    assert not all(np.allclose(x.kernel, k) for x, k in zip(convolutions, kernels, strict=True))
    for ours, theirs in zip(folded(to_input(pixels)), before, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-3 * np.abs(theirs).max())
