"""A run's progress: a bar on a terminal, and a line now and then in a log."""

import time

import rich.progress

from yolo_rs import console

LOG_EVERY = 30  # Seconds.


class Progress:
    def __init__(self) -> None:
        self._bar = rich.progress.Progress(
            rich.progress.BarColumn(bar_width=16),
            rich.progress.TaskProgressColumn(),
            rich.progress.TextColumn("{task.description}", markup=False),
            console=console.for_bars(),
            refresh_per_second=2,
            redirect_stdout=False,
            disable=not console.has_bars(),
        )
        self._task = self._bar.add_task("compiling the first step", total=1)
        self._logged = -float("inf")

    def __enter__(self) -> "Progress":
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def update(self, share: float, step: int, loss: float, speed: float, left: float) -> None:
        text = (
            f"step {step:,}  loss {loss:.2f}  {speed:.1f} images/s  {console.duration(left)} left"
        )
        self._bar.update(self._task, completed=share, description=text)
        if self._bar.disable and time.monotonic() - self._logged > LOG_EVERY:
            self._logged = time.monotonic()
            console.say(f"{share:4.0%}  {text}")
