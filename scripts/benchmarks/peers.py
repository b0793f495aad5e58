"""Runs in the peers' own environment, and does each line of standard input on request.

The networks have random weights and four classes. They find nothing, so NMS costs them nothing.
"""

import contextlib
import functools
import json
import os
import sys
from pathlib import Path
from typing import Any


@functools.cache
def _model(name: str, size: int, form: str = "torch", folder: str = "") -> Any:
    import torch
    import ultralytics.utils.torch_utils
    from ultralytics import YOLO, settings
    from ultralytics.nn.tasks import DetectionModel, OBBModel

    settings.update(sync=False)
    ultralytics.utils.torch_utils.NUM_THREADS = int(sys.argv[1])  # By default one core idles.
    torch.set_num_threads(int(sys.argv[1]))
    task, kind = ("obb", OBBModel) if name.endswith("obb") else ("detect", DetectionModel)
    if not os.path.exists(f"{name}.pt"):
        torch.save({"model": kind(f"{name}.yaml", nc=4, verbose=False)}, f"{name}.pt")
    model = YOLO(f"{name}.pt", task=task)
    if form == "torch":
        return model
    Path("data.yaml").write_text(json.dumps({"train": folder, "val": folder, "names": [*"abcd"]}))
    int8 = {"int8": True, "data": "data.yaml", "fraction": 0.1} if form.endswith("int8") else {}
    return YOLO(model.export(format=form.split()[0], imgsz=size, **int8), task=task)


def files(name: str, size: int, form: str, folder: str, batch: int) -> int:
    model = _model(name, size, form, folder)
    return sum(map(len, model.predict(folder, imgsz=size, batch=batch, stream=True, verbose=False)))


def scene(path: str, size: int, overlap: float) -> int:
    from sahi import AutoDetectionModel
    from sahi.predict import get_sliced_prediction

    model = AutoDetectionModel.from_pretrained(
        "ultralytics", model=_model("yolo11n", size), image_size=size, device="cpu"
    )
    slices = {"slice_height": size, "slice_width": size, "perform_standard_pred": False}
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
