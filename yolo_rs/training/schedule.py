"""How far a run has come, and the learning rate there."""

import collections
import dataclasses
import statistics
import time

from yolo_rs.architectures import NETWORKS
from yolo_rs.config import Config

# With --linear_decay, the rate holds until this share of the run is left.
DECAY_SHARE = 0.7


def learning_rate(config: Config, num_classes: int, progress: float) -> float:
    """The rate of the update that takes a run to `progress`, which goes from 0 to 1."""
    step = progress * config.full_steps(num_classes)
    warmth = (
        (step / config.warmup_steps) ** config.warmup_power if step < config.warmup_steps else 1
    )
    decay = max(min((1 - progress) / DECAY_SHARE, 1), 0.01) if config.linear_decay else 1
    return (
        config.learning_rate
        * warmth
        * decay
        * 0.1 ** sum(progress > float(d) for d in config.drops)
    )


def int8_tries(config: Config) -> int:
    """How often the end of a run may convert to int8. A short run has no time for the search."""
    is_long = (
        config.minutes >= 5 if config.minutes else (config.steps or config.schedule_steps) >= 2000
    )
    return config.litert * (1 + is_long)


def quicker_run(config: Config) -> str:
    """Advice for a long run, with only flags that would change it and that it would take."""
    narrower = config.width > 0.25 and not NETWORKS[config.network].imagenet
    flags = "--width=0.25 and " * narrower + "--minutes=20"
    instead = " in place of --steps" * bool(config.steps)
    return f"For a quicker run, start one with {flags}{instead}, or try the preset fast or demo."


@dataclasses.dataclass
class State:
    """What a checkpoint holds beside the weights."""

    step: int = 0
    seconds: float = 0.0  # Wall time of the whole command, summed over resumes.
    step_seconds: float = 0.0  # The part of it spent on updates.
    best: float = -1.0
    best_step: int = 0
    history: list[dict[str, float]] = dataclasses.field(default_factory=list)


class Budget:
    """Measures a run against its --steps or its --minutes."""

    def __init__(self, config: Config, num_classes: int, state: State, started: float) -> None:
        self.steps = None if config.minutes else config.steps or config.full_steps(num_classes)
        self._seconds = 60 * (config.minutes or 0)
        self._state, self._origin = state, started - state.seconds
        self.pace = 0.0  # Seconds for one update.
        self._recent: collections.deque[float] = collections.deque(maxlen=21)
        self.reserve = 0.0  # Seconds for the last validation, the report and the export.

    def count_step(self, seconds: float) -> None:
        """Takes in the time of one update.

        XLA compiles again whenever a batch has a new count of boxes, which can take as long as a
        thousand steps. The pace is therefore a median, and waits until it has three times.
        """
        self._recent.append(seconds)
        if len(self._recent) >= 3:
            self.pace = statistics.median_low(self._recent)
        self._state.step_seconds += min(seconds, 10 * (self.pace or min(self._recent)))

    def elapsed(self) -> float:
        return time.monotonic() - self._origin

    def time_left(self) -> float:
        """Until the command ends."""
        if self.steps:
            return (self.steps - self._state.step) * self.pace + self.reserve
        return max(0, self._seconds - self.elapsed())

    def spent(self) -> bool:
        if self.steps:
            return self._state.step >= self.steps
        return self._state.step > 0 and self.time_left() < self.reserve + self.pace

    def progress(self) -> float:
        """The share of the run that is done after the next update."""
        if self.steps:
            return min(1, (self._state.step + 1) / self.steps)
        done = self._state.step_seconds + self.pace
        return done / (done + max(self.time_left() - self.reserve - self.pace, 1e-9))
