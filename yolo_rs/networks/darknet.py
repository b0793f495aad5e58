"""Reads Darknet's `.weights` files, whole or cut short."""

import dataclasses
import math
from pathlib import Path

import keras
import numpy as np

from yolo_rs import runs
from yolo_rs.architectures import HEADS_FOR_RECIPES, SWITCHES
from yolo_rs.config import Config
from yolo_rs.errors import UserError
from yolo_rs.geometry import Array
from yolo_rs.networks.blocks import batch_norms, convolutions
from yolo_rs.networks.build import build_network, coder_for

# Darknet's own cut files hold at least a backbone. One that ends earlier is a broken download.
_MIN_CONVOLUTIONS = {"yolov2": 13, "yolov3_tiny": 7, "yolov3": 52, "yolov4": 72}

Shapes = dict[str, tuple[int, ...]]


def stock_config(config: Config) -> Config:
    """The settings of the stock network that `config` alters."""
    unaltered = dict.fromkeys(SWITCHES, False)
    return dataclasses.replace(config, anchors="auto", loss="yolov3", **unaltered)  # type: ignore[arg-type]


def _layout(model: keras.Model, output_channels: int) -> list[Shapes]:
    """For each convolution in the file's order, its arrays' names and their shapes there."""
    layout, norms = [], batch_norms(model)
    for conv in convolutions(model):
        rows, columns, inputs, filters = conv.kernel.shape
        if conv.use_bias:
            filters, names = output_channels, [f"{conv.name}/bias"]
        else:
            names = [
                f"{norms[conv.name].name}/{n}"
                for n in ("beta", "gamma", "moving_mean", "moving_variance")
            ]
        shapes: Shapes = dict.fromkeys(names, (filters,))
        layout.append(shapes | {f"{conv.name}/kernel": (filters, inputs, rows, columns)})
    return layout


def _ends(layout: list[Shapes]) -> list[int]:
    return np.cumsum([sum(map(math.prod, shapes.values())) for shapes in layout]).tolist()


def _values(path: Path) -> Array:
    content = path.read_bytes()
    if len(content) >= 20 and len(content) % 4 == 0:
        major, minor, _ = np.frombuffer(content, "<i4", 3).tolist()
        if 0 <= major < 1000 and 0 <= minor < 1000:
            # From version 0.2, the count of images seen takes 8 bytes.
            return np.frombuffer(content, "<f4", offset=20 if major * 10 + minor >= 2 else 16)
    raise UserError(f"{path} is not a Darknet .weights file, or is incomplete: fetch it again.")


def read_weights(path: Path, config: Config) -> tuple[dict[str, Array], int | None]:
    """A file's arrays under our names, and its number of classes unless it is cut short.

    The file says nothing of its network, so its length must prove that it is the stock one.
    """
    if config.network not in _MIN_CONVOLUTIONS:
        raise UserError(
            f"{path} is not a run, and Darknet has no {config.network}: see --pretrained."
        )
    values, stock = _values(path), stock_config(config)
    model, bias = build_network(stock, 1), coder_for(stock.head).bias
    base, with_one = (_ends(_layout(model, len(bias(n))))[-1] for n in (0, 1))
    classes, remainder = divmod(len(values) - base, with_one - base)
    whole = classes > 0 and not remainder
    # A cut file that reaches past an output is taken to have the usual 80 classes.
    layout = _layout(model, len(bias(classes if whole else 80)))
    ends = _ends(layout)
    if len(values) not in ends[_MIN_CONVOLUTIONS[stock.network] - 1 :]:
        raise UserError(
            f"{path} has the wrong length for {stock.network} at width {stock.width:g}, whole or "
            "cut after a layer: check the network, or fetch the file again."
        )
    arrays, start = {}, 0
    for shapes in layout[: ends.index(len(values)) + 1]:
        for name, shape in shapes.items():
            array = values[start : start + math.prod(shape)].reshape(shape)
            start += array.size
            if not np.isfinite(array).all() or (name.endswith("variance") and array.min() < 0):
                raise UserError(f"{path} is not a sound {stock.network}: {name} is impossible.")
            arrays[name] = np.ascontiguousarray(array.transpose(2, 3, 1, 0) if shape[1:] else array)
    return arrays, classes if whole else None


def convert(path: Path, config: Config, classes: tuple[str, ...], output: Path) -> None:
    """Writes a whole, trained Darknet file as a run folder."""
    stock = stock_config(config)
    if config.loss in HEADS_FOR_RECIPES or any(getattr(config, name) for name in SWITCHES):
        raise UserError(f"{config.name} is not a stock network: use --config={config.network}.")
    if config.anchors == "auto" or len(config.head.anchors) != len(stock.head.anchors):
        count = len(stock.head.anchors)
        raise UserError(f"{config.network} has {count} anchors: give them with --anchors.")
    arrays, count_in_file = read_weights(path, config)
    if count_in_file is None:
        raise UserError(f"{path} is cut short and detects nothing: train from it with --init.")
    if count_in_file != len(classes):
        raise UserError(f"{path} has {count_in_file} classes, and --classes names {len(classes)}.")
    if len(set(classes)) < len(classes):
        raise UserError("--classes has a name twice: give each class its own.")
    run = runs.Run(output)
    runs.write_arrays(run.best_weights, arrays)
    run.create(config.model_spec(classes), config)
