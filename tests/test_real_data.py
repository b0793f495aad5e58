"""The readers against the published counts of real data sets."""

import collections
import subprocess

import pytest
from helpers import counts

from yolo_rs.config import DataConfig
from yolo_rs.datasets import load_dataset
from yolo_rs.datasets.record import DIFFICULT


def by_class(dataset):
    return collections.Counter(dataset.classes[i] for r in dataset.records for i in r.classes)


@pytest.mark.parametrize(
    ("name", "images", "boxes"),
    [("rsod", (603, 164), 4899 + 1247), ("nwpu", (323, 164), 2063 + 938)],
)
def test_benchmarks(real, name, images, boxes):
    dataset = load_dataset(real(name))
    assert (len(dataset.splits["train"]), len(dataset.splits["val"])) == images
    assert dataset.boxes_read == boxes


@pytest.mark.parametrize(
    ("name", "layout", "images", "boxes"),
    [
        ("formats/rsod_voc", "voc", 10, 202),
        ("formats/ucas_aod", "ucas", 2, 29),
        ("formats/dior", "voc", 5, 22),
        ("formats/dota", "dota", 1, 536),
        ("scenes/OSBS_029.csv", "csv", 1, 61),
        ("scenes/OSBS_029.xml", "voc", 1, 61),
    ],
)
def test_samples(real, name, layout, images, boxes):
    dataset = load_dataset(real(name))
    assert (dataset.format, len(dataset.records), dataset.boxes_read) == (layout, images, boxes)
    dropped = sum(counts(dataset).get(kind, 0) for kind in ("no_area", "repeated"))
    assert by_class(dataset).total() == boxes - dropped


def test_dota_keeps_difficult_boxes_apart(real):
    dataset = load_dataset(real("formats/dota"))
    assert by_class(dataset) == {"ship": 531, "harbor": 5}
    assert (dataset.records[0].kinds == DIFFICULT).sum() == 6


@pytest.mark.parametrize(
    ("name", "files", "boxes", "with_vehicles"),
    [("dior", 23_463, 192_472, 6421), ("hrrsd", 21_761, 57_137, None)],
)
def test_all_labels(real, name, files, boxes, with_vehicles, tmp_path):
    archive = real(f"formats/{name}_all_labels.tar.xz")
    subprocess.run(["tar", "xf", archive, "-C", tmp_path], check=True)
    dataset = load_dataset(tmp_path)
    assert (len(dataset.records), dataset.boxes_read) == (files, boxes)
    assert len(dataset.splits["trainval"]) + len(dataset.splits["test"]) == files
    if with_vehicles:
        vehicles = load_dataset(DataConfig(data=str(tmp_path), classes=("vehicle",)))
        assert (len(vehicles.records), counts(dataset)["no_area"]) == (with_vehicles, 7)
