"""--scale=auto and --classes, with a stand-in that sees each class only at some sizes."""

import csv
import dataclasses

import blobs
import numpy as np
import pyogrio
import pytest
from helpers import UTM, command, geotiff
from PIL import Image
from rasterio import Affine

from yolo_rs import UserError
from yolo_rs.config import ViewOptions
from yolo_rs.inference import loading, scale_search
from yolo_rs.inference.detector import Detector
from yolo_rs.inference.scale_sample import Sightings
from yolo_rs.spec import Imagery


class Choosy(blobs.BlobRunner):
    """It finds patches of 7 to 36 px."""

    def __call__(self, images, score):
        results = []
        for rows, scores, classes in super().__call__(images, score):
            sides = rows[:, 2:] - rows[:, :2]
            keep = ((sides >= 7) & (sides <= 36)).all(axis=1)
            results.append((rows[keep], scores[keep], classes[keep]))
        return results


def choosy(finds_scale=False, longest_m=(), **viewing):
    spec = blobs.detector(Imagery(1.0, 0, finds_scale=finds_scale)).spec
    spec = dataclasses.replace(spec, object_sizes=((14, 20), (14, 20)), longest_m=longest_m)
    return Detector(Choosy(), spec, ViewOptions(**viewing))


def squares(side, step, start, end):
    places = range(start, end - side, step)
    return [(x, y, x + side, y + side) for x in places for y in places]


SMALL, LARGE = squares(5, 32, 4, 512), [(170, 170, 230, 230), (330, 298, 390, 358)]
SMALL = [
    b for b in SMALL if not any(-20 < b[0] - x < 80 and -20 < b[1] - y < 80 for x, y, *_ in LARGE)
]
MIXED = blobs.painted((512, 512), SMALL + LARGE, [0] * len(SMALL) + [1] * len(LARGE))


@pytest.mark.parametrize("side", [5, 16, 60])
def test_it_finds_the_scale_at_which_objects_are_seen(side, capsys):
    boxes = squares(side, 3 * side, side, 13 * side)
    image = blobs.painted((13 * side,) * 2, boxes)
    assert (len(choosy()(image)) == len(boxes)) == (side == 16)
    blobs.same_boxes(choosy(scale="auto")(image).boxes, boxes, 1 + side / 15)
    assert "chose a scale of" in capsys.readouterr().err


def test_each_class_gets_its_own_scale(capsys):
    found = choosy(finds_scale=True)(MIXED)
    blobs.same_boxes(found.boxes[found.classes == 0], SMALL, 1.5)
    blobs.same_boxes(found.boxes[found.classes == 1], LARGE, 5)
    assert "for the other classes" in capsys.readouterr().err


@pytest.mark.parametrize("viewing", [{"scale": 1}, {"whole": True}])
def test_a_flag_that_tells_the_scale_stops_the_search(viewing, capsys):
    choosy(finds_scale=True, **viewing)(MIXED)
    assert "chose a scale" not in capsys.readouterr().err


def test_many_images_pay_for_one_search(capsys):
    image, tiles = blobs.painted((120, 120), squares(16, 40, 8, 120)), []
    for count in (300, 600):
        detector = choosy(scale="auto")
        assert {len(found) for found in detector([image] * count)} == {9}
        tiles.append(len(detector.runner.seen) - count)
    assert tiles[1] <= 6 * 24 and capsys.readouterr().err.count("chose a scale") == 2


def test_a_stream_and_a_settled_detector_give_what_a_list_does(capsys):
    detector = choosy(scale="auto")
    wanted = detector([MIXED] * 2)[1].boxes
    assert np.array_equal([*detector.stream(MIXED for _ in range(2))][1].boxes, wanted)
    settled = detector.for_imagery([MIXED] * 2)
    capsys.readouterr()
    assert np.array_equal(settled(MIXED).boxes, wanted) and not capsys.readouterr().err


def test_where_nothing_is_found_the_models_own_scale_stays(capsys):
    assert not len(choosy(scale="auto")(blobs.painted((300, 300), [])))
    assert "chose a scale of 1." in capsys.readouterr().err


def test_scenes_of_several_resolutions_are_brought_to_one(tmp_path):
    paths = []
    for side in (12, 24, 96):
        image = blobs.painted((10 * side,) * 2, squares(side, 3 * side, side, 10 * side))
        paths.append(geotiff(tmp_path / f"{side}.tif", image, UTM * Affine.scale(24 / side)))
    assert [len(found) for found in choosy(scale="auto")(paths)] == [9] * 3


@pytest.fixture
def detect(monkeypatch):
    monkeypatch.setattr(loading, "load", lambda _, __, viewing: choosy(True, **vars(viewing)))
    return lambda *places, **flags: command("detect", *places, **flags)


def test_a_map_has_the_objects_of_every_scale_once(detect, tmp_path):
    scene, output = geotiff(tmp_path / "a.tif", MIXED), tmp_path / "found.gpkg"
    assert detect(scene, output=output) == 0
    labels = pyogrio.read_dataframe(output, layer="detections").label
    assert labels.value_counts().to_dict() == {"red": len(SMALL), "=green": len(LARGE)}


@pytest.mark.parametrize(("longest_m", "labels"), [((3, 30), {"=green"}), ((3, 3), set())])
def test_what_is_too_small_for_a_scenes_resolution_is_not_looked_for(
    longest_m, labels, monkeypatch, tmp_path, capsys
):
    scene, output = geotiff(tmp_path / "a.tif", MIXED), tmp_path / "found.gpkg"
    monkeypatch.setattr(loading, "load", lambda *_: choosy(True, longest_m))
    assert command("detect", scene, output=output) == 0
    assert {*pyogrio.read_dataframe(output, layer="detections").label} == labels
    assert "At 0.5 m a pixel, these are too small to see" in capsys.readouterr().err
    assert {*choosy(True, longest_m)(scene).labels} == labels
    assert {*choosy(True, longest_m)([scene, MIXED])[1].labels} == {"red", "=green"}
    assert "red" in choosy(True, longest_m, scale=3)(scene).labels


def test_classes_keeps_just_those_rows_and_a_bad_file_spoils_nothing(detect, tmp_path):
    (tmp_path / "in").mkdir()
    Image.fromarray(MIXED).save(tmp_path / "in/a.png")
    (tmp_path / "in/b.png").write_bytes(b"no picture")
    tables = []
    for name, flags in (("all", {}), ("some", {"classes": "=Green"})):
        assert detect(tmp_path / "in", output=tmp_path / f"{name}.csv", **flags) == 1
        tables.append([*csv.DictReader((tmp_path / f"{name}.csv").open())])
    assert tables[1] == [row for row in tables[0] if "green" in row["label"]] != []


def test_mistakes_are_named(capsys):
    with pytest.raises(UserError, match="the model has: red, =green"):
        choosy(classes=("blue",))
    assert command("detect", "a.jpg", scale="best") == 2
    assert "a finite number, or auto" in capsys.readouterr().err


@pytest.mark.parametrize(("others", "passes"), [(5, 2), (200, 1)])
def test_a_slow_scan_has_to_earn_its_time(others, passes):
    sizes, classes = np.r_[[4.5] * 2, [16] * others], np.r_[0, 0, [1] * others]
    ones, views = np.ones(len(sizes)), np.arange(len(sizes))
    seen = Sightings(ones, sizes, sizes, ones, classes, views)
    assert len(scale_search.choose(seen, choosy().spec, 1.0)) == passes
