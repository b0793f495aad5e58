"""The end of a run: its best weights are chosen, exported and reported on."""

import dataclasses
import gc

from yolo_rs import console, files, runs
from yolo_rs.backend import keras
from yolo_rs.evaluation import scoring
from yolo_rs.evaluation.figures import score_detections
from yolo_rs.exporting import int8, litert
from yolo_rs.exporting.saved_model import export
from yolo_rs.inference.detections import Detections
from yolo_rs.inference.detector import Detector
from yolo_rs.inference.runners.litert import LiteRTRunner
from yolo_rs.inference.runners.network import NetworkRunner
from yolo_rs.networks import weights
from yolo_rs.training import resume, validation
from yolo_rs.training.job_plan import Job
from yolo_rs.training.schedule import State, int8_tries
from yolo_rs.training.summaries import Summaries

# A run detects in int8 if that lowers its validation mAP50 by no more than this.
INT8_MAY_COST = 0.005

_Found = tuple[list[Detections], float]  # With the images done in a second.


def _detect(job: Job, model: keras.Model | bytes) -> _Found:
    runner = (
        LiteRTRunner(model, job.spec.nms_iou)
        if isinstance(model, bytes)
        else NetworkRunner.folded(model, job.spec, "auto")
    )
    return scoring.detect_all(Detector(runner, job.spec), job.split.val)


def _for_litert(job: Job, network: keras.Model, in_float: _Found) -> tuple[bytes, _Found]:
    """The model in int8 if that is as good, and else in float32, with its detections."""
    samples, before = (
        int8.samples(job.samples, job.spec),
        validation.score(job, in_float[0])["val/map50"],
    )
    for search in (False, True)[: int8_tries(job.config)]:
        content = litert.convert(network, job.spec, samples, search)
        in_int8 = _detect(job, content)
        after = validation.score(job, in_int8[0])["val/map50"]
        if is_good := before - after <= INT8_MAY_COST:
            break
    console.say(
        f"Val mAP50 is {console.percent(before)} in float32 and {console.percent(after)} in int8. "
        f"The run detects in {'int8' if is_good else 'float32'}, through LiteRT."
    )
    return (content, in_int8) if is_good else (litert.convert(network, job.spec), in_float)


def finish(job: Job, run: runs.Run, state: State, summaries: Summaries) -> None:
    """The report is of the model as `detect` and `evaluate` will run it."""
    val, final = job.split.val, runs.read_arrays(run.final_weights)[0]
    network = weights.load_network(run, final)
    found, speed = _detect(job, network)
    if not any(entry["step"] == state.step and "map50" in entry for entry in state.history):
        scores = validation.record(run, state, job, found, lambda: final)
        summaries.validation(scores, val, found, state.step)
    if state.best_step != state.step:
        console.say(f"Scoring the best weights, those of step {state.best_step:,}.")
        weights.transfer(run.weights(), network)
        found, speed = _detect(job, network)
    summaries.flush()
    checksums = {}
    if job.config.litert:
        content, (found, speed) = _for_litert(job, network, (found, speed))
        with files.atomically(run.litert) as partial:
            partial.write_bytes(content)
        checksums[run.litert.name] = runs.checksum(run.litert)
    spec = dataclasses.replace(validation.with_thresholds(job, found), checksums=checksums)
    run.create(spec, job.config)
    gc.collect()  # Graphs hold cycles, and the export needs their memory.
    console.say(f"SavedModel: {export(run.folder, run.export, network=network)}")
    resume.make_way_for_report(run)
    score_detections(
        val, found, job.title, run.report, spec.thresholds, speed, state.history, job.notes
    )
    console.say(f"Report: {run.report / 'report.html'}")
    # This file comes last: it marks the run as finished.
    files.write_json(run.history_file, state.history, indent=None)
