"""The least that each command could do: the bare libraries, with none of yolo_rs.

`python floors.py NAME ARGUMENT...` runs one. Each imports only what it needs.
"""

import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

CORES = len(os.sched_getaffinity(0))


def _images(place: str) -> list[str]:
    paths = [Path(place)] if os.path.isfile(place) else sorted(Path(place).rglob("*"))
    return [str(path) for path in paths if path.suffix in (".jpg", ".png", ".tif")]


def flags() -> None:
    from absl import flags  # noqa: F401


def keras() -> None:
    import keras  # noqa: F401


def decode(place: str) -> None:
    """Proves that every image reads, in the quickest way that OpenCV has."""
    import cv2

    with ThreadPoolExecutor(CORES) as pool:
        list(pool.map(lambda path: cv2.imread(path, cv2.IMREAD_REDUCED_COLOR_8), _images(place)))


def network(model: str, scale: float, threads: int) -> Callable[[str], None]:
    """Decodes, shrinks and runs a LiteRT model on tiles that do not overlap. There is no NMS."""
    import cv2
    import numpy as np
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(model, num_threads=threads)
    interpreter.allocate_tensors()
    given = interpreter.get_input_details()[0]
    size = given["shape"][1]

    def run(path: str) -> None:
        image = np.asarray(cv2.imread(path))
        tiles = np.maximum(1, np.round(np.multiply(image.shape[:2], scale / size))).astype(int)
        image = cv2.resize(image, (tiles[::-1] * size).tolist(), interpolation=cv2.INTER_AREA)
        for y, x in np.ndindex(*tiles):
            tile = image[None, y * size : (y + 1) * size, x * size : (x + 1) * size]
            interpreter.set_tensor(given["index"], tile)
            interpreter.invoke()

    return run


def detect(model: str, scale: str, place: str) -> None:
    images = _images(place)
    workers = min(CORES, len(images))

    def share(first: int) -> None:
        list(map(network(model, float(scale), CORES // workers), images[first::workers]))

    with ThreadPoolExecutor(workers) as pool:
        list(pool.map(share, range(workers)))


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
