"""Inference on images: the full network, its SavedModel, files to boxes, and the command."""

import functools
import os
import shutil
import statistics
import tempfile
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
import random_darknet
from paper_figures import TABLES

import yolo_rs
from benchmarks.timing import Flags, Sides, compare, measure, peer
from yolo_rs.config import load_config
from yolo_rs.datasets import load_dataset
from yolo_rs.datasets.catalog import KNOWN
from yolo_rs.imagery import sources
from yolo_rs.imagery.bands import Bands
from yolo_rs.inference.detector import DEFAULT_LIMIT, SCORE_FLOOR, Detector
from yolo_rs.inference.runners import Runner
from yolo_rs.spec import DEFAULT_SCORE


def _val_images(config: Flags) -> list[str]:
    return [record.image for record in load_dataset(config).splits["val"]]


def inference(config: Flags) -> None:
    """One image from pixels to boxes, beside OpenCV 4's forward pass of stock YOLOv3."""
    from yolo_rs import backend
    from yolo_rs.exporting import litert
    from yolo_rs.inference.runners.litert import LiteRTRunner
    from yolo_rs.inference.runners.network import NetworkRunner
    from yolo_rs.networks import build_network

    dataset, size = load_dataset(config), config.image_size
    image = sources.open_image(dataset.records[0].image, Bands()).letterbox(size)[0].pixels
    network, cfg = (
        build_network(config, len(dataset.classes)),
        Path(os.environ["YOLO_RS_DATA"], "darknet/yolov3.cfg"),
    )
    spec = config.model_spec(dataset.classes)
    precisions = dict.fromkeys([backend.choose_precision(config.precision), "float32"])
    runners: dict[str, Runner] = {p: NetworkRunner.folded(network, spec, p) for p in precisions}
    with tempfile.TemporaryDirectory() as folder:
        random_darknet.write_weights(cfg, Path(folder, "random.weights"))
        opencv = cv2.dnn.readNetFromDarknet(str(cfg), f"{folder}/random.weights")
    runners["int8"] = LiteRTRunner(litert.convert(network, spec, [image]), config.nms_iou)

    def run_opencv() -> None:
        opencv.setInput(cv2.dnn.blobFromImage(image, 1 / 255))
        opencv.forward(opencv.getUnconnectedOutLayersNames())

    def ours(runner: Runner) -> Callable[[], object]:
        detector = Detector(runner, spec)
        return lambda: detector(image)

    sides = {f"{config.name}, {name}": ours(runner) for name, runner in runners.items()}
    compare({f"OpenCV {cv2.__version__}, YOLOv3": run_opencv} | sides, rounds=15, warm_up=3)


def ablations(_: Flags) -> None:
    """Frames a second of each network in the papers' tables, at full width, one image at a time."""
    from yolo_rs.inference.runners.network import NetworkRunner
    from yolo_rs.networks import build

    for tables in (("7", "10", "11"), ("1",)):
        sides: Sides = {}
        for name in dict.fromkeys(preset for table in tables for preset in TABLES[table].rows):
            config = load_config(name)
            network = build.build_network(config, len(config.classes) or KNOWN["rsod"].classes)
            image = np.full((1, config.image_size, config.image_size, 3), 127, np.uint8)
            runner = NetworkRunner.folded(network, config.model_spec(()), "auto")
            label = f"{name}, {build.gflop(network):.1f} GFLOP"
            sides[label] = functools.partial(runner, image, DEFAULT_SCORE)
        compare(sides, rounds=7, warm_up=2)


def served(config: Flags) -> None:
    """The SavedModel's signature on a JPEG file, beside its bare network.

    The weights are random, so 500 objects with eight candidates each are laid over its outputs.
    """
    from yolo_rs.backend import tf
    from yolo_rs.exporting.signatures import signatures
    from yolo_rs.inference.runners.network import candidates_function
    from yolo_rs.networks import build, build_network, folding

    dataset, size, random = load_dataset(config), config.image_size, np.random.default_rng(0)
    folded = folding.for_export(build_network(config, len(dataset.classes)))
    candidates, count = (
        candidates_function(folded, config.model_spec(dataset.classes), False),
        len(build.coder_for(config.head).priors(size)),
    )
    corners = np.stack(np.divmod(np.arange(500), 20), axis=1).repeat(8, axis=0) * 16.0 + (8, 48)
    boxes, scores = (
        np.zeros((1, count, 4), np.float32),
        np.zeros((1, count, len(dataset.classes)), np.float32),
    )
    boxes[0, :4000] = np.hstack([corners, corners + 14]) + random.normal(0, 0.2, (4000, 4))
    scores[0, :4000, 0] = random.uniform(0.01, 1, 4000)

    def crowded(pixels: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        own = candidates(pixels)
        return own[0] * 1e-9 + boxes, own[1] * 1e-9 + scores

    spec, image = config.model_spec(dataset.classes), dataset.records[0].image
    content = tf.constant([Path(image).read_bytes()])
    bare, pixels = tf.function(lambda x: folded(x)), tf.zeros((1, size, size, 3))
    sides: Sides = {"the bare network": lambda: bare(pixels)}
    for function in (candidates, crowded):
        serve = signatures(function, spec, SCORE_FLOOR, DEFAULT_LIMIT)["serving_default"]
        name = f"serving_default, {int(serve(content)['num_detections'][0])} objects"
        sides[name] = functools.partial(serve, content)
    compare(sides, rounds=20, warm_up=3)


def files(config: Flags) -> None:
    """From the validation images' files to boxes, beside Ultralytics at the model's input size."""
    images, spec = _val_images(config), yolo_rs.load(config.model[0]).spec
    with tempfile.TemporaryDirectory() as folder, peer(config.peer) as theirs:
        copies = [str(shutil.copy(image, folder)) for image in images]
        names, forms = ["yolo11n", "yolo26n"], [("torch", 1), ("torch", 8), ("openvino int8", 1)]
        if spec.head.shape == "oriented":
            names, forms = ["yolo26n-obb"], forms[:1]
        sides = {
            f"{name}, {form}, batch {n}": theirs("files", name, spec.image_size, form, folder, n)
            for form, n in forms
            for name in names
        }
        for model in config.model:
            sides[model] = functools.partial(detector := yolo_rs.load(model), copies)
            if detector.spec.imagery.finds_scale:
                whole = yolo_rs.load(model, whole=True)
                sides[f"{model}, --whole"] = functools.partial(whole, copies)
        print(f"{len(images)} images")
        compare(sides, rounds=2)


def command(config: Flags) -> None:
    """`detect` from start to exit, on one image and on ever more."""
    images, model = _val_images(config), f"--model={config.model[0]}"
    seconds = statistics.median(measure("detect", model, images[0])[0] for _ in range(7))
    print(f"one image {seconds:.2f} s")
    for count in (1000, 10_000):
        with tempfile.TemporaryDirectory() as folder:
            for i in range(count):
                Path(folder, f"{i}.jpg").symlink_to(images[i % len(images)])
            seconds, peak = measure("detect", model, f"--output={folder}/found.csv", folder)
            print(f"{count:,} images {seconds:.1f} s, {peak:.3f} GB")
