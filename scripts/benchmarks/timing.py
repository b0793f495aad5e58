"""What the benchmarks share: their flags, taking turns, and the peer's process."""

import contextlib
import dataclasses
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from yolo_rs import machine
from yolo_rs.config import Config
from yolo_rs.options import option

Sides = dict[str, Callable[[], object]]


@dataclasses.dataclass(frozen=True)
class Flags(Config):
    model: tuple[str, ...] = option(("shipped",), "The models to time.")
    peer: str = option("", "The Python of an environment with ultralytics, sahi and openvino.")


def compare(sides: Sides, rounds: int, warm_up: int = 1) -> dict[str, float]:
    """Prints each side's time, and how many times as fast as the first it is."""
    times: dict[str, list[float]] = {name: [] for name in sides}
    for _ in range(warm_up + rounds):
        for name, act in sides.items():
            began = time.perf_counter()
            act()
            times[name].append(time.perf_counter() - began)
    medians = {name: statistics.median(seconds[warm_up:]) for name, seconds in times.items()}
    baseline = next(iter(medians.values()))
    for name, seconds in medians.items():
        print(f"{name:<48}{1000 * seconds:>10.1f} ms{baseline / seconds:>8.2f}x", flush=True)
    return medians


def measure_python(*arguments: object, until: str = "") -> tuple[float, float]:
    """A Python process's seconds from start to exit, or until it says so, and its peak GB."""
    line, peak = [sys.executable, *map(str, arguments)], 0
    with tempfile.NamedTemporaryFile() as log:
        began, said = time.perf_counter(), Path(log.name)
        with subprocess.Popen(line, stdout=subprocess.DEVNULL, stderr=log) as process:
            # The child's rusage would start from this process's own size.
            while process.poll() is None and not (until and until.encode() in said.read_bytes()):
                with contextlib.suppress(OSError, IndexError):
                    status = Path(f"/proc/{process.pid}/status").read_text()
                    peak = int(status.split("VmHWM:")[1].split()[0])
                time.sleep(0.005)
            seconds = time.perf_counter() - began
            if process.returncode:
                raise RuntimeError(f"{line} failed: {said.read_text()}")
            process.kill()
    return seconds, peak * 1024 / 1e9


def measure(name: str, *arguments: object, until: str = "") -> tuple[float, float]:
    """The same for one of our commands."""
    return measure_python("-m", f"yolo_rs.{name}", *arguments, until=until)


@contextlib.contextmanager
def peer(python: str) -> Iterator[Callable[..., Callable[[], object]]]:
    """Yields a function that makes a side of one of `peers.py`'s. It waits between its turns."""
    script = Path(__file__).with_name("peers.py")
    line = [python, str(script.resolve()), str(machine.cores())]
    with tempfile.TemporaryDirectory() as folder:
        offline = {"YOLO_CONFIG_DIR": folder, "YOLO_OFFLINE": "1", "YOLO_AUTOINSTALL": "false"}
        offline["OPENCV_LOG_LEVEL"] = "ERROR"
        environment = os.environ | offline | {"CI": "true", "NNCF_CI": "1"}  # No analytics.
        pipe = subprocess.PIPE
        with subprocess.Popen(
            line, stdin=pipe, stdout=pipe, text=True, env=environment, cwd=folder
        ) as process:

            def ask(*request: object) -> object:
                assert process.stdin and process.stdout
                print(json.dumps(request), file=process.stdin, flush=True)
                return json.loads(process.stdout.readline())

            yield lambda *request: lambda: ask(*request)
