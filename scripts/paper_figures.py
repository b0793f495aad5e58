"""The figures of the two papers' tables, and the preset that stands for each row."""

from typing import NamedTuple


class Table(NamedTuple):
    title: str
    columns: tuple[str, ...]  # Class names, or keys of `tables.MEASURES`.
    rows: dict[str, tuple[float, ...]]  # By preset.
    quoted: dict[str, float]  # Networks that we do not build, with their figure in one column.
    quoted_column: str = "mAP50"
    scored_on: str = ""  # Another data set than the presets' own.


def _others(*figures: float) -> dict[str, float]:
    names = ("Faster R-CNN", "SSD", "DSSD", "ESSD", "UAV-YOLO", "DC-SPP-YOLO")
    return dict(zip(names, figures, strict=True))


_RSOD = ("aircraft", "oil tank", "overpass", "playground", "mAP50", "FPS")
_YOLOV3, _DENSE = (
    (74.30, 73.85, 75.08, 85.16, 77.10, 29.7),
    (86.42, 87.57, 89.37, 91.56, 88.73, 25.8),
)
_DIOR = (
    "airplane", "airport", "baseball field", "basketball court", "bridge", "chimney", "dam",
    "expressway service area", "expressway toll station", "golf field", "ground track field",
    "harbor", "overpass", "ship", "stadium", "storage tank", "tennis court", "train station",
    "vehicle", "windmill", "mAP50",
)  # fmt: skip
_NWPU = (
    "airplane", "ship", "storage tank", "baseball diamond", "tennis court", "basketball court",
    "ground track field", "harbor", "bridge", "vehicle", "mAP50",
)  # fmt: skip
_VEHICLE = [f"dior_vehicle_{name}" for name in ("yolov4", "a0", "a1", "a2", "b1", "b2", "b3")]

# fmt: off
TABLES = {
    "7": Table("Xu and Wu, Table 7: RSOD", _RSOD, {
        "rsod_yolov2": (62.35, 67.74, 68.38, 78.51, 69.25, 35.6),
        "rsod_yolov3": _YOLOV3,
        "rsod_yolov3_tiny": (54.14, 56.21, 59.28, 64.20, 58.46, 69.8),
        "rsod_dense": _DENSE,
    }, _others(87.76, 72.97, 75.07, 75.98, 77.79, 76.58)),
    "8": Table("Xu and Wu, Table 8: RSOD by size", ("small", "medium", "large", "leak rate"), {
        "rsod_yolov2": (63.20, 68.53, 69.28, 24.3),
        "rsod_yolov3": (74.52, 75.63, 76.14, 19.5),
        "rsod_yolov3_tiny": (55.26, 56.47, 60.17, 31.4),
        "rsod_dense": (87.51, 87.93, 90.23, 10.2),
    }, _others(11.8, 21.1, 15.2, 16.5, 17.1, 15.9), "leak rate"),
    "9": Table("Xu and Wu, Table 9: UCAS-AOD", ("plane", "car", "leak rate", "mAP50", "FPS"), {
        "ucas_yolov2": (63.17, 68.42, 23.0, 65.80, 34.3),
        "ucas_yolov3": (75.71, 75.62, 18.5, 75.67, 27.6),
        "ucas_yolov3_tiny": (57.58, 56.35, 35.2, 56.97, 65.3),
        "ucas_dense": (89.31, 88.24, 9.3, 88.78, 24.9),
    }, _others(86.90, 71.43, 73.68, 74.34, 75.36, 75.57)),
    "10": Table("Xu and Wu, Table 10: the dense blocks", _RSOD, {
        "rsod_yolov3": _YOLOV3,
        "rsod_dense1": (76.81, 75.38, 77.21, 85.37, 78.69, 30.9),
        "rsod_dense2": (77.28, 76.39, 79.65, 85.92, 79.81, 31.4),
        "rsod_dense12": (82.16, 83.52, 85.12, 86.73, 84.38, 32.3),
    }, {}),
    "11": Table("Xu and Wu, Table 11: the heads", _RSOD, {
        "rsod_dense12": (77.25, 76.38, 84.36, 86.12, 81.03, 29.7),
        "rsod_dense12_scale4": (85.97, 85.18, 87.15, 89.61, 86.98, 24.8),
        "rsod_dense12_res3": (79.38, 78.85, 85.29, 88.28, 82.95, 30.1),
        "rsod_dense": _DENSE,
    }, {}),
    "1": Table("RepDarkNet, Table 1: DIOR's vehicles", ("mAP50", "mAP75"), dict(zip(_VEHICLE, [
        (60.33, 26.35), (71.58, 34.16), (74.51, 38.51), (74.16, 37.10), (75.82, 33.32),
        (74.87, 35.37), (75.52, 38.40),
    ], strict=True)), {}),
    "2": Table("RepDarkNet, Table 2: at score 0.25", ("F1", "recall", "precision", "IoU"), dict(zip(
        _VEHICLE, [
            (58, 59, 57, 42.90), (69, 68, 71, 53.89), (71, 72, 70, 53.84), (72, 72, 71, 54.76),
            (70, 75, 66, 49.38), (72, 72, 72, 54.75), (72, 70, 77, 59.46),
        ], strict=True)), {}),
    "4": Table("RepDarkNet, Table 4: DIOR", _DIOR, {
        "dior_yolov4": (96.0, 87.9, 94.7, 91.9, 60.0, 90.8, 69.9, 92.1, 87.5, 87.6, 83.7, 55.6,
                        68.7, 94.6, 83.8, 88.4, 95.7, 44.4, 62.1, 90.4, 81.3),
        "dior_repdarknet": (97.7, 89.5, 94.9, 92.5, 62.2, 91.4, 68.2, 94.5, 85.8, 87.1, 91.4, 62.9,
                            72.9, 95.7, 92.3, 89.5, 95.5, 56.7, 71.4, 93.6, 84.3),
    }, {
        "SSD": 58.6, "YOLOv3, as published": 57.1, "Faster R-CNN with FPN, ResNet-101": 65.1,
        "Mask R-CNN with FPN, ResNet-101": 65.2, "RetinaNet, ResNet-101": 66.1,
        "PANet, ResNet-101": 66.1, "CF2PN": 67.3, "MFPNet": 71.2, "CANet": 74.3,
    }),
    "5": Table("RepDarkNet, Table 5: NWPU VHR-10", _NWPU, {
        "nwpu_yolov4": (99.99, 81.33, 98.80, 97.41, 97.40, 95.52, 99.37, 82.27, 77.30, 93.70,
                        92.31),
        "nwpu_repdarknet": (99.96, 93.71, 98.07, 97.47, 99.56, 99.17, 99.59, 84.94, 74.24, 94.29,
                            94.1),
    }, {"SSD512": 78.4, "SAPNet": 89.2, "StAN-Enh": 88.9, "CANet": 92.2}),
    "hrrsd": Table("RepDarkNet: HRRSD's vehicles, without training on them", ("mAP50",), {
        "dior_vehicle_yolov4": (23.78,), "dior_vehicle_b3": (50.73,),
    }, {}, scored_on="hrrsd"),
}
# fmt: on
