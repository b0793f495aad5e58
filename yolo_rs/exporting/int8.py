"""An int8 export: calibrated on training images, and scored before and after."""

import contextlib
import dataclasses
import shutil
from pathlib import Path

import numpy as np

from yolo_rs import console, files, runs
from yolo_rs.config import DataConfig
from yolo_rs.datasets import Record, auto_settings, history, load_dataset, splits
from yolo_rs.errors import UserError
from yolo_rs.evaluation import pictures, scoring
from yolo_rs.exporting import versions
from yolo_rs.geometry import Array
from yolo_rs.imagery import policy, sources
from yolo_rs.inference.loading import load
from yolo_rs.options import Several
from yolo_rs.spec import ModelSpec

CALIBRATION_IMAGES = 48


def _is_input(record: Record, spec: ModelSpec) -> bool:
    """Whether it is one of the network's inputs already, or else has to be cut into chips."""
    is_chip = bool(record.cutout) and record.size == (spec.image_size,) * 2
    return is_chip or record.presentation(spec).scale is None


def samples(records: list[Record], spec: ModelSpec) -> list[Array]:
    """Images of every class, as the network sees them."""
    size, bands, squares = spec.image_size, policy.bands_for(spec), []
    chosen = [records[i] for i in pictures.varied(records, CALIBRATION_IMAGES)]
    if large := [r for r in chosen if not _is_input(r, spec)]:
        chosen = [record for record in chosen if record not in large]
        chosen += auto_settings.chips_of(large, spec.imagery, size)
    for record in (chosen[i] for i in pictures.varied(chosen, CALIBRATION_IMAGES)):
        with contextlib.closing(sources.open_image(record.image, bands, revisited=True)) as image:
            squares.append(record.at_input(image, size)[0])
    return squares


def _images(run: runs.Run, spec: ModelSpec, data: Several) -> tuple[list[Record], list[Record]]:
    """Those to calibrate on and those to score on: by default, the run's own."""
    trained = run.config()
    own = {field.name: getattr(trained, field.name) for field in dataclasses.fields(DataConfig)}
    source = dataclasses.replace(DataConfig(**own), workdir=str(run.folder))
    if data:
        source = DataConfig(data=data, label_field=source.label_field, shape=source.shape)
    try:
        dataset = load_dataset(source)
    except UserError as error:
        raise UserError(f"--int8 needs labelled images to calibrate on. {error}") from None
    dataset.require_images()
    train, val, _ = splits.choose(dataset, source, history.read(run.split_file))
    return train, scoring.by_name(dataset, val, spec.classes)


def export(model: files.PathLike | None, output: files.PathLike, data: Several = "") -> Path:
    """Returns the new version's folder."""
    run = runs.Run(runs.locate(model))
    spec, version = run.spec(), versions.next_free(Path(output).expanduser(), runs.LITERT_FILE)
    if run.folder == runs.SHIPPED_RUN and not data:
        with versions.writing(version, run) as partial:
            shutil.copyfile(run.litert, partial / runs.LITERT_FILE)
        console.say("This is the int8 copy in the package. --data would calibrate a new one.")
        return version
    train, val = _images(run, spec, data)
    from yolo_rs.exporting import litert  # TensorFlow takes seconds to import.

    squares = samples(train, spec)
    console.say(f"Calibrating on {len(squares)} training images.")
    version = litert.export(run.folder, output, squares)
    before, after = (
        scoring.score_model(load(m, "float32"), val, "") for m in (run.folder, version)
    )
    keys = {"map50": "mAP50", "map50_95": "mAP50-95"}
    figures = {"float32": {k: before[k] for k in keys}, "int8": {k: after[k] for k in keys}}
    files.write_json(version / "assets.extra/int8.json", figures | {"images": len(val)})
    for key, name in keys.items():
        old, new = np.array([before[key], after[key]]) * 100
        console.say(f"{name} on {len(val):,} val images: {old:.1f} in float32, {new:.1f} in int8.")
    return version
