"""Random Darknet weights for a stock `.cfg`, for comparisons with OpenCV."""

import re
from pathlib import Path

import numpy as np


def sections(cfg: Path) -> list[tuple[str, dict[str, str]]]:
    text = re.sub(r"#.*", "", cfg.read_text())
    return [
        (kind, dict(re.findall(r"(\w+) *= *(.*\S)", body)))
        for kind, body in re.findall(r"\[(\w+)\]([^\[]*)", text)
    ]


def write_weights(cfg: Path, path: Path, convolutions: int | None = None) -> None:
    """Scales the weights so that activations neither die nor blow up."""
    random, layers = np.random.default_rng(0), sections(cfg)[1:]
    widths: list[int] = []
    blocks = []
    for i, (kind, settings) in enumerate(layers):
        width = widths[-1] if widths else 3
        if kind == "convolutional":
            filters, fan_in = int(settings["filters"]), width * int(settings["size"]) ** 2
            parts, gain = [random.normal(0, 0.1, filters)], 0.5
            if settings.get("batch_normalize") == "1":
                gamma, variance = random.uniform(0.8, 1.2, (2, filters))
                parts += [gamma, random.normal(0, 0.1, filters), variance]
                gain = 0.15 if layers[i + 1][0] == "shortcut" else 1.3
            parts.append(random.standard_normal(filters * fan_in, np.float32) * gain / fan_in**0.5)
            blocks.append(np.concatenate(parts, dtype="<f4"))
            width = filters
        elif kind == "route":
            width = sum(widths[int(number)] for number in settings["layers"].split(","))
        elif kind == "reorg":
            width *= 4
        widths.append(width)
    with path.open("wb") as file:
        file.write(np.array([0, 2, 0, 0, 0], "<i4").tobytes())
        file.writelines(block.tobytes() for block in blocks[:convolutions])
