"""Checkpoints: the weights, the optimiser's state and the run's own, in one atomic file."""

import dataclasses
from pathlib import Path

import numpy as np

from yolo_rs import console, runs
from yolo_rs.backend import keras
from yolo_rs.errors import UserError
from yolo_rs.geometry import Array
from yolo_rs.networks import weights
from yolo_rs.training.schedule import State

KEPT = 2


def variables(model: keras.Model, optimizer: keras.Optimizer) -> dict[str, keras.Variable]:
    # A loss scale is found again within a few steps, so the precision may change on resuming.
    own = getattr(optimizer, "inner_optimizer", optimizer).variables
    return weights.variables(model) | {f"optimizer/{i}": variable for i, variable in enumerate(own)}


def _newest_first(folder: Path) -> list[Path]:
    return sorted(folder.glob("step-*.safetensors"), reverse=True)


def save(folder: Path, model: keras.Model, optimizer: keras.Optimizer, state: State) -> None:
    arrays = {
        name: np.asarray(variable.numpy()) for name, variable in variables(model, optimizer).items()
    }
    path = folder / f"step-{state.step:09}.safetensors"
    runs.write_arrays(path, arrays, dataclasses.asdict(state))
    for old in _newest_first(folder)[KEPT:]:
        old.unlink()


def _with_joined_moments(arrays: dict[str, Array]) -> dict[str, Array]:
    """Up to format version 2, Adam's step and rate are followed by two moments for each weight."""
    count = sum(name.startswith("optimizer/") for name in arrays)
    moments = [arrays[f"optimizer/{i}"].ravel() for i in range(2, count)]
    return arrays | {f"optimizer/{2 + i}": np.concatenate(moments[i::2]) for i in range(2)}


def restore(folder: Path, model: keras.Model, optimizer: keras.Optimizer) -> State | None:
    """Loads the newest checkpoint that can be read. Returns nothing if there is none at all."""
    paths = _newest_first(folder)
    for number, path in enumerate(paths):
        try:
            arrays, state = runs.read_arrays(path)
        except UserError:
            if path == paths[-1]:
                raise
            console.say(f"{path} is damaged. Going back to the checkpoint before it.")
            continue
        wanted = variables(model, optimizer)
        arrays = _with_joined_moments(arrays) if len(arrays) > len(wanted) else arrays
        for name, variable in wanted.items():
            variable.assign(arrays[name])
        for damaged in paths[:number]:  # It would outrank the next ones, and push them out.
            damaged.unlink()
        return State(**state)
    return None
