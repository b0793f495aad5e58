"""Starting weights: from a checkpoint, a run of ours, a Darknet file or ImageNet."""

import numpy as np

from yolo_rs import console, runs
from yolo_rs.backend import keras
from yolo_rs.config import Config
from yolo_rs.datasets import history
from yolo_rs.errors import UserError
from yolo_rs.geometry import Array
from yolo_rs.networks import build, darknet, pretrained, weights
from yolo_rs.networks.blocks import convolutions
from yolo_rs.runs import Run
from yolo_rs.spec import ModelSpec
from yolo_rs.training import checkpoints, validation
from yolo_rs.training.dependent_settings import known_classes
from yolo_rs.training.job_plan import Job
from yolo_rs.training.schedule import State


def _spans(names: list[str], order: list[str]) -> str:
    """Names in the network's order, with each unbroken stretch as `first to last`."""
    spans: list[list[str]] = []
    for name in names:
        if spans and order.index(name) == order.index(spans[-1][-1]) + 1:
            spans[-1].append(name)
        else:
            spans.append([name])
    return ", ".join(f"{s[0]} to {s[-1]}" if len(s) > 2 else ", ".join(s) for s in spans) or "none"


def load_backbone(model: keras.Model, spec: ModelSpec, source: str = "") -> None:
    """`source` is a hub name or a folder. By default it is the backbone's own."""
    backbone = build.part("backbones", spec.backbone.name)
    path = pretrained.find(source or backbone.hub_name(**spec.backbone.options))
    result = weights.transfer(backbone.read_weights(path), model)
    if lacking := [x.name for x in build.pretrained_layers(model) if x.name in result.fresh]:
        raise UserError(f"{path} is no {spec.network}, as it lacks {lacking[0]}: see --pretrained.")
    console.say(f"Filled the backbone's {len(result.filled)} layers from {source or 'ImageNet'}.")


def _for_classes(old: Array, fresh: Array, known: list[int], count: int, anchors: int) -> Array:
    """An output layer's array for other classes. `known` is where each was among `count`, or -1."""
    old, new = (array.reshape(*array.shape[:-1], anchors, -1) for array in (old, fresh.copy()))
    shared = new.shape[-1] - len(known)  # The box's channels, and objectness.
    channels = np.array([*range(shared), *(shared + i if i >= 0 else -1 for i in known)])
    if old.shape != (*new.shape[:-1], shared + count):
        return old
    new[..., channels >= 0] = old[..., channels[channels >= 0]]
    return new.reshape(fresh.shape)


def initialise(model: keras.Model, config: Config, classes: tuple[str, ...]) -> weights.Transfer:
    """Fills the layers that --init shares with `model`, and says which they are."""
    name, path, known = config.init, runs.locate(config.init), [-1]
    if path.is_dir():
        theirs, arrays = Run(path).spec(), Run(path).weights()
        if (theirs.network, width := theirs.neck.options["width"]) != (
            config.network,
            config.width,
        ):
            raise UserError(
                f"--init={name} is {theirs.network} at width {width:g}, "
                f"not {config.network} at width {config.width:g}: make them agree."
            )
        known = known_classes(config, classes, theirs)
    else:  # The file does not name its classes, so an equal count proves nothing.
        arrays = darknet.read_weights(path, config)[0]
    for layer in build.output_layers(model):
        for key, fresh in zip(("kernel", "bias"), layer.get_weights(), strict=True):
            old = arrays.pop(f"{layer.name}/{key}", None)
            if old is not None and max(known) >= 0:
                count, anchors = len(theirs.classes), theirs.head.anchors_per_scale
                arrays[f"{layer.name}/{key}"] = _for_classes(old, fresh, known, count, anchors)
    result = weights.transfer(arrays, model)
    order = [*dict.fromkeys([c.name for c in convolutions(model)] + result.filled + result.fresh)]
    console.say(f"Filled {len(result.filled)} layers from {name}: {_spans(result.filled, order)}.")
    console.say(f"{len(result.fresh)} layers start fresh: {_spans(result.fresh, order)}.")
    return result


def begin(run: Run, job: Job, model: keras.Model, optimizer: keras.Optimizer) -> State:
    """Goes on from the run's last checkpoint or else starts it, and writes what defines it."""
    config = job.config
    if state := checkpoints.restore(run.checkpoints, model, optimizer):
        validation.recall_best(run, state)
        console.say(f"Resuming from step {state.step:,}.")
    elif config.init:
        initialise(model, config, job.spec.classes)
    elif build.pretrained_layers(model):
        load_backbone(model, job.spec, config.pretrained)
    # In this order a kill never leaves a longer run marked as finished, or a stranger's folder.
    run.history_file.unlink(missing_ok=True)
    run.litert.unlink(missing_ok=True)
    run.create(job.spec, config)
    history.write(job.history, run.split_file)
    return state or State()
