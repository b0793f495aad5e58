"""What every worker but the chief does: it takes the steps that the chief calls."""

import zlib

from yolo_rs import console
from yolo_rs.errors import UserError
from yolo_rs.pipeline.batches import batches
from yolo_rs.training import checkpoints, dependent_settings, interrupts
from yolo_rs.training.devices import Devices
from yolo_rs.training.job_plan import Job
from yolo_rs.training.loop import DONE
from yolo_rs.training.step import TrainStep


def join(devices: Devices, job: Job, finished: bool = False) -> bool:
    """Checks that all were given the same job. Returns whether the chief has steps to take."""
    digests = [record.digest for record in job.split.train]
    settings = dependent_settings.what_it_learns(job.config) | {"whole": None, "init": None}
    own = zlib.crc32(f"{settings}{job.spec.classes}{digests}".encode())
    finished, chiefs = devices.from_chief([finished, own])
    if devices.add([own != chiefs])[0]:
        raise UserError("The workers' settings or training images differ: give all the same.")
    return not finished


def agree(devices: Devices, rate: float, stop: bool) -> tuple[float, bool]:
    """Before each step: the chief's rate, and whether any worker has been asked to stop."""
    rate, stops = devices.add([rate * devices.role.is_chief, stop])
    return rate, bool(stops)


def follow(devices: Devices, job: Job, update: TrainStep, first_step: int) -> None:
    devices.share([*checkpoints.variables(update.model, update.optimizer).values()])
    console.say(f"Following the chief from step {first_step:,}. The chief writes the run.")
    stream = iter(batches(job.samples, job.config, first_step, devices.role))
    with interrupts.deferred() as asked:
        while True:
            rate, stop = agree(devices, 0, asked.is_set())
            if stop or rate == DONE:
                break
            images, targets = next(stream)
            update(images, targets, rate)
    devices.add([0])  # The chief would be stopped if this worker left while it is still writing.
    if stop:
        raise KeyboardInterrupt
