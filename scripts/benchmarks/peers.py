"""Runs in the peers' own environment, and does each line of standard input on request.

YOLO11n has random weights and four classes. It finds nothing, so its NMS costs it nothing.
"""

import contextlib
import functools
import json
import os
import sys
from pathlib import Path
from typing import Any

SIZE = 416


@functools.cache
def _model(form: str, folder: str = "") -> Any:
    import torch
    import ultralytics.utils.torch_utils
    from ultralytics import YOLO, settings
    from ultralytics.nn.tasks import DetectionModel

    settings.update(sync=False)
    ultralytics.utils.torch_utils.NUM_THREADS = int(sys.argv[1])  # By default one core idles.
    torch.set_num_threads(int(sys.argv[1]))
    if not os.path.exists("yolo11n.pt"):
        torch.save({"model": DetectionModel("yolo11n.yaml", nc=4, verbose=False)}, "yolo11n.pt")
    model = YOLO("yolo11n.pt", task="detect")
    if form == "torch":
        return model
    Path("data.yaml").write_text(json.dumps({"train": folder, "val": folder, "names": [*"abcd"]}))
    int8 = {"int8": True, "data": "data.yaml", "fraction": 0.2} if form.endswith("int8") else {}
    return YOLO(model.export(format=form.split()[0], imgsz=SIZE, **int8), task="detect")


def files(form: str, folder: str, batch: int) -> int:
    results = _model(form, folder).predict(
        folder, imgsz=SIZE, batch=batch, stream=True, verbose=False
    )
    return sum(len(result.boxes) for result in results)


def scene(path: str, overlap: float) -> int:
    from sahi import AutoDetectionModel
    from sahi.predict import get_sliced_prediction

    model = AutoDetectionModel.from_pretrained(
        "ultralytics", model=_model("torch"), image_size=SIZE, device="cpu"
    )
    slices = {"slice_height": SIZE, "slice_width": SIZE, "perform_standard_pred": False}
    overlaps = {"overlap_height_ratio": overlap, "overlap_width_ratio": overlap}
    return len(
        get_sliced_prediction(path, model, verbose=0, **slices, **overlaps).object_prediction_list
    )


if __name__ == "__main__":
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    with contextlib.suppress(KeyboardInterrupt):
        for line in sys.stdin:
            name, *arguments = json.loads(line)
            print(json.dumps(globals()[name](*arguments)), file=answers, flush=True)
