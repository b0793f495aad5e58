"""Starting weights: from a checkpoint, a run of ours, a Darknet file or ImageNet."""

from yolo_rs import console, runs
from yolo_rs.backend import keras
from yolo_rs.config import Config
from yolo_rs.datasets import history
from yolo_rs.datasets.record import class_key
from yolo_rs.errors import UserError
from yolo_rs.networks import darknet, pretrained, weights
from yolo_rs.networks.blocks import convolutions
from yolo_rs.runs import ModelInfo, Run
from yolo_rs.training import checkpoints, validation
from yolo_rs.training.preparing import Job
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


def load_backbone(model: keras.Model, config: Config) -> None:
    path = pretrained.find(config)
    result = weights.transfer(pretrained.read_weights(path), model)
    if lacking := [name for name in result.fresh if name.startswith(("conv1", "layer"))]:
        raise UserError(
            f"{path} is no {config.network}, as it lacks {lacking[0]}: see --pretrained."
        )
    console.say(
        f"Filled the backbone's {len(result.filled)} layers from {config.pretrained or 'ImageNet'}."
    )


def initialise(model: keras.Model, info: ModelInfo) -> weights.Transfer:
    """Fills the layers that the source shares with `model`, and says which they are."""
    name, path = info.config.init, runs.locate(info.config.init)
    if path.is_dir():
        source = Run(path)
        theirs, arrays = source.info(), source.weights()
        same_network = theirs.config.network == info.config.network
        same_classes = [*map(class_key, theirs.classes)] == [*map(class_key, info.classes)]
        if not same_network or theirs.config.width != info.config.width:
            raise UserError(
                f"--init={name} is {theirs.config.network} at width {theirs.config.width:g}, "
                f"not {info.config.network} at width {info.config.width:g}: make them agree."
            )
    else:
        # The file does not name its classes, so an equal count proves nothing.
        arrays, same_classes = darknet.read_weights(path, info.config)[0], False
    if not same_classes:
        arrays = {key: array for key, array in arrays.items() if not key.startswith("output")}
    result = weights.transfer(arrays, model)
    order = [conv.name for conv in convolutions(model)]
    console.say(f"Filled {len(result.filled)} layers from {name}: {_spans(result.filled, order)}.")
    console.say(f"{len(result.fresh)} layers start fresh: {_spans(result.fresh, order)}.")
    return result


def begin(run: Run, job: Job, model: keras.Model, optimizer: keras.Optimizer) -> State:
    """Goes on from the run's last checkpoint or else starts it, and writes what defines it."""
    config = job.info.config
    if state := checkpoints.restore(run.checkpoints, model, optimizer):
        validation.recall_best(run, state)
        console.say(f"Resuming from step {state.step:,}.")
    elif config.init:
        initialise(model, job.info)
    elif config.is_resnet:
        load_backbone(model, config)
    # In this order a kill never leaves a longer run marked as finished, or a stranger's folder.
    run.history_file.unlink(missing_ok=True)
    run.create(job.info)
    history.write(job.history, run.split_file)
    return state or State()
