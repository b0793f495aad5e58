"""Surveys: what blocks and a cluster cost, and how the map grows with its scenes."""

import contextlib
import itertools
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import rasterio
from rasterio.crs import CRS

import yolo_rs
from benchmarks.scenes import create, shuffled_val, side_by_side
from benchmarks.timing import Flags, Sides, compare
from yolo_rs import detect, files
from yolo_rs.config import ViewOptions
from yolo_rs.geometry import Array
from yolo_rs.inference.detector import Detector
from yolo_rs.inference.runners import Kept


@contextlib.contextmanager
def _cluster(folder: str) -> Iterator[str]:
    """A scheduler and a worker on each of the first two cores. Yields the address."""
    import distributed

    common = ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
    common.append(f"--scheduler-file={folder}/scheduler.json")
    dask, worker = [sys.executable, "-m", "dask"], ["worker", "--nthreads=1", "--no-nanny", *common]
    lines = [[*dask, "scheduler", "--port=0", *common]]
    lines += [["taskset", "-c", str(core), *dask, *worker] for core in range(2)]
    with contextlib.ExitStack() as stack:
        for line in lines:
            stack.callback(subprocess.Popen(line, stderr=subprocess.DEVNULL).kill)
        with distributed.Client(scheduler_file=f"{folder}/scheduler.json") as client:
            client.wait_for_workers(2)
            yield client.scheduler.address
            start, began = client.run_on_scheduler(time.process_time), time.process_time()
            client.gather([client.submit(abs, -i) for i in range(1000)])
            spent = client.run_on_scheduler(time.process_time) - start, time.process_time() - began
            print("A task costs the scheduler {:.1f} ms, and the client {:.1f} ms.".format(*spent))


def blocks(config: Flags) -> None:
    """A scene to a map in stored blocks, here and on two workers, beside a plain scan of it."""
    pixels, whole = side_by_side(shuffled_val(config)[:60], 8000)
    with tempfile.TemporaryDirectory() as folder, _cluster(folder) as address:
        with create(
            path := Path(folder, "a.tif"), *whole.size, tiled=True, compress="deflate"
        ) as file:
            file.write(pixels)
        flags = [f"--model={config.model[0]}", "--scale=1", "--overlap=0.2", str(path)]

        def survey(*more: str) -> None:
            files.remove(Path(folder, "out"))
            detect.main([*flags, f"--output={folder}/out/a.gpkg", *more])

        sides: Sides = {
            "a plain scan": lambda: yolo_rs.load(config.model[0], scale=1.0, overlap=0.2)(path),
            "in blocks": survey,
            "on two workers": lambda: survey(f"--cluster={address}"),
        }
        print(f"{np.prod(whole.size) / 1e6:.0f} megapixels")
        compare(sides, rounds=2)


def _crowd(images: Array, score: float) -> list[Kept]:
    """Stands in for a network that finds 1,296 objects in each image."""
    corners = np.array([*itertools.product(range(4, 400, 11), repeat=2)], np.float32)
    count = len(corners)
    return [
        (np.hstack([corners, corners + 8]), np.full(count, 0.9, "f"), np.zeros(count, int))
    ] * len(images)


def region(_: Flags) -> None:
    """All but the network, for 100 and 1,000 scenes that overlap by a tenth."""
    from yolo_rs.inference import loading

    spec, ground = yolo_rs.load().spec, np.full((3, 416, 416), 99, np.uint8)
    loading.load = lambda *_: Detector(_crowd, spec, ViewOptions(scale=1.0))  # type: ignore[assignment]
    for count in (100, 1000):
        with tempfile.TemporaryDirectory() as folder:
            for i in range(count):
                x, y = np.multiply(divmod(i, round(count**0.5)), 374 / 2)
                place = rasterio.Affine(0.5, 0, 5e5 + x, 0, -0.5, 6e6 - y)
                with rasterio.open(
                    f"{folder}/{i}.tif",
                    "w",
                    "GTiff",
                    416,
                    416,
                    3,
                    CRS.from_epsg(32633),
                    place,
                    "uint8",
                    compress="lzw",
                ) as file:
                    file.write(ground)
            began = time.perf_counter()
            detect.main([f"--output={folder}/out/a.gpkg", folder])
            seconds, peak = (
                time.perf_counter() - began,
                resource.getrusage(resource.RUSAGE_SELF).ru_maxrss,
            )
            print(f"{count:,} scenes: {seconds:.1f} s, {peak * 1024 / 1e9:.2f} GB")
