"""Times yolo_rs beside its baselines. Run it on an otherwise idle machine.

    YOLO_RS_DATA=data python scripts/benchmark.py step --config=rsod_dense
    YOLO_RS_DATA=data python scripts/benchmark.py run --config=rsod_dense --steps=40
    YOLO_RS_DATA=data python scripts/benchmark.py inference --config=rsod_dense
    python scripts/benchmark.py labels --data=FOLDER_OF_VOC_FILES

Each takes the flags of `train`. The two sides take turns, and each figure is a median.
"""

import dataclasses
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import cv2
import numpy as np
import random_darknet

from yolo_rs import command
from yolo_rs.config import Config, as_flagfile, load_config
from yolo_rs.datasets import load_dataset
from yolo_rs.datasets.folder import Folder
from yolo_rs.datasets.readers import voc
from yolo_rs.errors import UserError
from yolo_rs.imagery import sources
from yolo_rs.imagery.bands import Bands


def compare(sides: dict[str, Callable[[], object]], rounds: int, warm_up: int = 1) -> None:
    """Prints each side's time, and how many times as fast as the first it is."""
    times: dict[str, list[float]] = {name: [] for name in sides}
    for _ in range(warm_up + rounds):
        for name, act in sides.items():
            began = time.perf_counter()
            act()
            times[name].append(time.perf_counter() - began)
    medians = {name: statistics.median(seconds[warm_up:]) for name, seconds in times.items()}
    baseline = next(iter(medians.values()))
    for name, seconds in medians.items():
        print(f"{name:<40}{1000 * seconds:>10.1f} ms{baseline / seconds:>8.2f}x")


def step(config: Config) -> None:
    """A whole update on a real batch, beside the same network of stock Keras layers in float32."""
    from yolo_rs import backend  # isort: skip
    import keras

    from yolo_rs.networks import build_network, layers
    from yolo_rs.pipeline.batches import batches
    from yolo_rs.training.step import TrainStep

    def as_stock(layer: keras.Layer) -> keras.Layer:
        if isinstance(layer, layers.Mish):
            return keras.layers.Activation("mish", name=layer.name)
        kind = keras.layers.BatchNormalization if type(layer) is layers.BatchNorm else type(layer)
        return kind.from_config(layer.get_config())

    dataset, precision = load_dataset(config), backend.choose_precision(config.precision)
    images, targets = next(iter(batches(dataset.records, config)))
    plain = build_network(config, len(dataset.classes))
    stock = TrainStep(keras.models.clone_model(plain, clone_function=as_stock), config)
    ours = TrainStep(build_network(config, len(dataset.classes), precision), config)
    compare(
        {
            "stock Keras, float32": lambda: stock(images, targets, 1e-5),
            f"yolo_rs, {precision}": lambda: ours(images, targets, 1e-5),
        },
        rounds=5,
    )


def run(config: Config) -> None:
    """The `train` command: its peak memory, and from its own summaries, its wait for input."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "run.flags").write_text(as_flagfile(config))
        flags = [f"--config={folder}/run.flags", f"--workdir={folder}/run"]
        subprocess.run([sys.executable, "-m", "yolo_rs.train", *flags], check=True)
        peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024

        from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
        from tensorboard.util.tensor_util import make_ndarray

        events = EventAccumulator(f"{folder}/run/tensorboard", {"tensors": 0}).Reload()

        def series(tag: str) -> Any:
            return np.array([make_ndarray(event.tensor_proto) for event in events.Tensors(tag)])

        losses = series("loss/total")
        print(f"peak memory        {peak / 1e9:.1f} GB")
        print(f"waiting for input  {series('speed/share_waiting_for_input').mean():.2%}")
        print(f"images a second    {np.median(series('speed/images_per_second')):.1f}")
        print(f"loss               {losses[0]:.1f} at first, {losses[-1]:.1f} at last")


def inference(config: Config) -> None:
    """One image from pixels to boxes, beside OpenCV 4's forward pass of stock YOLOv3."""
    from yolo_rs import backend
    from yolo_rs.inference.detector import Detector
    from yolo_rs.inference.runners.network import NetworkRunner
    from yolo_rs.networks import build_network
    from yolo_rs.runs import ModelInfo

    dataset, size = load_dataset(config), config.image_size
    image = sources.open_image(dataset.records[0].image, Bands()).letterbox(size)[0].pixels
    cfg = Path(os.environ["YOLO_RS_DATA"], "darknet/yolov3.cfg")
    with tempfile.TemporaryDirectory() as folder:
        random_darknet.write_weights(cfg, Path(folder, "random.weights"))
        peer = cv2.dnn.readNetFromDarknet(str(cfg), f"{folder}/random.weights")

    def run_peer() -> None:
        peer.setInput(cv2.dnn.blobFromImage(image, 1 / 255))
        peer.forward(peer.getUnconnectedOutLayersNames())

    def ours(precision: str) -> Callable[[], object]:
        runner = NetworkRunner.folded(
            build_network(config, len(dataset.classes)), config, precision
        )
        detector = Detector(runner, ModelInfo(config, dataset.classes))
        return lambda: detector(image)

    precisions = dict.fromkeys([backend.choose_precision(config.precision), "float32"])
    sides = {f"{config.name}, {precision}": ours(precision) for precision in precisions}
    compare({f"OpenCV {cv2.__version__}, YOLOv3": run_peer} | sides, rounds=20, warm_up=3)


def labels(config: Config) -> None:
    """VOC files, beside a pass that only parses each and finds its objects."""

    def bare() -> int:
        files = Path(config.data).rglob("*.xml")
        return sum(len(ElementTree.parse(file).findall("object")) for file in files)

    print(f"{bare():,} boxes")
    sides = {
        "bare ElementTree": bare,
        "parsed": lambda: voc.read(Folder(config.data)),
        "parsed, repaired and split": lambda: load_dataset(
            dataclasses.replace(config, format="voc")
        ),
    }
    compare(sides, rounds=3, warm_up=0)


BENCHMARKS = {act.__name__: act for act in (step, run, inference, labels)}


def _benchmark(given: dict[str, Any], names: list[str]) -> None:
    if len(names) != 1 or names[0] not in BENCHMARKS:
        raise UserError(f"Name one benchmark: {', '.join(BENCHMARKS)}.")
    BENCHMARKS[names[0]](load_config(**given))


if __name__ == "__main__":
    sys.exit(command.run(__doc__, Config, _benchmark, None, positional=True))
