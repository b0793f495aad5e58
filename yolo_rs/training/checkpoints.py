"""Checkpoints: the weights, the optimiser's state and the run's own, in one atomic file."""

import dataclasses
from pathlib import Path

import keras

from yolo_rs import console, runs
from yolo_rs.errors import UserError
from yolo_rs.networks import weights
from yolo_rs.training.schedule import State

KEPT = 2


def _variables(model: keras.Model, optimizer: keras.Optimizer) -> dict[str, keras.Variable]:
    # A loss scale is found again within a few steps, so the precision may change on resuming.
    momentums = getattr(optimizer, "inner_optimizer", optimizer).momentums
    named = weights.variables(model)
    names = {id(variable): name for name, variable in named.items()}
    pairs = zip(model.trainable_variables, momentums, strict=True)
    return named | {f"momentum/{names[id(v)]}": m for v, m in pairs if m is not None}


def _newest_first(folder: Path) -> list[Path]:
    return sorted(folder.glob("step-*.safetensors"), reverse=True)


def save(folder: Path, model: keras.Model, optimizer: keras.Optimizer, state: State) -> None:
    arrays = {name: variable.numpy() for name, variable in _variables(model, optimizer).items()}
    path = folder / f"step-{state.step:09}.safetensors"
    runs.write_arrays(path, arrays, dataclasses.asdict(state))
    for old in [*_newest_first(folder)[KEPT:], *folder.glob(".partial-*")]:
        old.unlink()


def restore(folder: Path, model: keras.Model, optimizer: keras.Optimizer) -> State | None:
    """Loads the newest checkpoint that can be read. Returns nothing if there is none at all."""
    paths = _newest_first(folder)
    for path in paths:
        try:
            arrays, state = runs.read_arrays(path)
        except UserError:
            if path == paths[-1]:
                raise
            console.say(f"{path} is damaged. Going back to the checkpoint before it.")
            continue
        for name, variable in _variables(model, optimizer).items():
            variable.assign(arrays[name])
        return State(**state)
    return None
