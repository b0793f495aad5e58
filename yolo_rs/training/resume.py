"""Decides whether a run starts, goes on, is finished, or does not belong in its folder."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import filelock

from yolo_rs import console, files, options, receipts
from yolo_rs.config import Config
from yolo_rs.datasets import history
from yolo_rs.errors import UserError
from yolo_rs.runs import Run, is_run
from yolo_rs.training.dependent_settings import LENGTH, what_it_learns
from yolo_rs.training.job_plan import Job

# These may have to change for a stopped run to go on, after NaN or for lack of memory.
_ADJUSTABLE = LENGTH | {"learning_rate", "micro_batch", "clip_norm"}


def check_place(config: Config) -> None:
    """Refuses a folder that is not ours to write in."""
    run = Run(config.run_folder)
    sources = (Path(source).expanduser().resolve() for source in options.each(config.data))
    if not config.workdir and any(map(run.folder.resolve().is_relative_to, sources)):
        raise UserError(f"{run.folder} would lie inside the data set: give --workdir elsewhere.")
    files.require_writable(run.folder, "workdir")
    if run.folder.is_dir() and not is_run(run.folder):
        ours = [run.best_weights, run.final_weights, run.history_file, run.checkpoints, run.report]
        for path in (
            *ours,
            run.export,
            run.events,
            run.info_file,
            run.split_file,
            run.settings_file,
        ):
            if path.exists():
                raise UserError(f"{path} is in the way and is not a run's: give another --workdir.")


@contextlib.contextmanager
def claim(run: Run) -> Iterator[None]:
    """Keeps other processes out. The system frees the lock however this one ends."""
    run.folder.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(run.lock_file, blocking=False)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise UserError(
            f"Another process is training into {run.folder}: stop it, or give another --workdir."
        ) from None
    try:
        for folder in (run.folder, run.checkpoints, run.report, run.export):
            for left in folder.glob(".partial-*"):
                files.remove(left)
        yield
    finally:
        lock.release()


def make_way_for_report(run: Run) -> None:
    """Moves an earlier report aside if someone has changed it."""
    if any(receipts.obstacle(path) for path in run.report.glob("[!.]*") if path.is_file()):
        console.say(
            f"The earlier report is now {run.report.rename(receipts.free_name(run.report))}."
        )


def is_finished(run: Run, job: Job) -> bool:
    """Compares a run that has work with what is now asked for, and refuses what differs."""
    stored, spec = run.spec(), job.spec

    def refuse(difference: str) -> UserError:
        return UserError(f"{run.folder} holds a run with {difference}: give another --workdir.")

    if stored.classes != spec.classes:
        raise refuse(f"the classes {', '.join(stored.classes)}, not {', '.join(spec.classes)}")
    if old := history.read(run.split_file):
        was, listed = old.images, job.history.images
        # A validation image that has gone changes nothing that the run learns.
        for side, differing in (
            ("train", was["train"].items() ^ listed["train"].items()),
            ("val", listed["val"].items() - was["val"].items()),
        ):
            if differing:
                raise refuse(f"other {side} images, {min(differing)[0]} among them")
    before, now = what_it_learns(run.config()), what_it_learns(job.config)
    changed = {
        name: f"--{name}={before[name]}, not {now[name]}"
        for name in now
        if before[name] != now[name]
    }
    longer = any((now[name] or 0) > (before[name] or float("inf")) for name in LENGTH)
    finished = run.history_file.exists() and not longer
    if fixed := [text for name, text in changed.items() if finished or name not in _ADJUSTABLE]:
        raise refuse("; ".join(fixed[:4]))
    if not finished and not run.has_checkpoint():
        raise refuse("weights but no checkpoint to go on from")
    for text in changed.values():
        console.say(f"The run had {text}. It goes on with the new value.")
    return finished
