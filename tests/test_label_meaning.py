"""A label belongs to one image, and every field that changes its meaning counts."""

import json
import tempfile
from pathlib import Path

import layouts
import numpy as np
import pyogrio
import pytest
import shapely
from helpers import UTM, counts, geojson, geotiff, listed, picture, voc, voc_image, write
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from yolo_rs.config import DataConfig, load_config
from yolo_rs.datasets import load_dataset
from yolo_rs.datasets.readers import nwpu
from yolo_rs.errors import UserError
from yolo_rs.evaluation.scoring import evaluate
from yolo_rs.training.job_plan import prepare

SHIP = ("ship", 20, 10, 60, 50)
HEADER = "image,label,xmin,ymin,xmax,ymax\n"
GROUND = np.random.default_rng(0).integers(1, 255, (100, 200, 3), np.uint8)


def turned_rectangle(random):
    (width, height), angle = random.uniform(4, 30, 2), random.uniform(0, 2 * np.pi)
    corners = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)]) * [width / 2, height / 2]
    turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    return corners @ turn + random.uniform(25, np.subtract(layouts.SIZE, 25))


@pytest.mark.parametrize("layout", layouts.WRITERS)
@settings(max_examples=4)
@given(seed=st.integers(0, 10**6))
def test_random_labels_read_back_the_same_in_every_layout(layout, seed):
    random, images = np.random.default_rng(seed), {}
    for name in ("may", "june.b", "機場 3"):
        names = random.choice(layouts.CLASSES, random.integers(1, 5)).tolist()
        images[name] = [
            (names[0] if layout == "ucas" else n, turned_rectangle(random)) for n in names
        ]
    with tempfile.TemporaryDirectory() as folder:
        layouts.save(layout, Path(folder), images)
        dataset = load_dataset(folder)
    assert dataset.format == layout.split()[0] and len(dataset.records) == 3
    classes = layouts.CLASSES if dataset.classes == (*nwpu.CLASSES,) else dataset.classes
    for record in dataset.records:
        names, shapes = zip(*images[Path(record.name).stem], strict=True)
        assert tuple(classes[i] for i in record.classes) == names
        np.testing.assert_allclose(record.boxes, [*map(layouts.box, shapes)], atol=0.01)
        assert (record.outlines is not None) == layouts.WRITERS[layout][1]
        for ours, theirs in zip(
            () if record.outlines is None else record.outlines, shapes, strict=False
        ):
            assert (shapely.Polygon(ours) ^ shapely.Polygon(theirs)).area < 0.1


@pytest.mark.parametrize("other", ["flight2", "south"])
@pytest.mark.parametrize("layout", ["csv", "voc"])
def test_labels_never_land_on_another_folders_image_of_that_name(other, layout, tmp_path):
    names = ["flight1/1.jpg", "flight1/2.jpg", f"{other}/1.jpg", f"{other}/3.jpg"]
    for name in (*names[:2], "flight1/3.jpg"):
        picture(tmp_path / "images" / name)
    for name in names if layout == "voc" else ():
        write(tmp_path / "xml" / name.replace("jpg", "xml"), voc(SHIP))
    if layout == "csv":
        write(
            tmp_path / "l.csv", HEADER + "".join(f"D:/{name},ship,20,10,60,50\n" for name in names)
        )
    dataset = load_dataset(tmp_path)
    assert listed(dataset) == {f"images/{name}": [SHIP] for name in names[:2]}
    assert counts(dataset) == {"missing_image": 2, "not_labelled": 1}


def test_nested_sets_and_many_equal_names(tmp_path):
    folders = ["a", "a/2017", *(f"b/{i}" for i in range(30))]
    for i, folder in enumerate(folders):
        picture(tmp_path / folder / "X.png")
        write(tmp_path / folder / "annotations/X.xml", voc(("ship", i, 0, 90, 9)))
    wanted = {f"{folder}/X.png": [("ship", i, 0, 90, 9)] for i, folder in enumerate(folders)}
    assert listed(load_dataset(tmp_path)) == wanted


@pytest.mark.parametrize("told_by", ["field", "file", "folder", "nothing"])
def test_each_date_gets_its_own_features(told_by, tmp_path):
    dates, boxes = ["2019-05-03", "2019-06-20"], [[20, 10, 60, 50], [100, 40, 150, 90]]
    for date, box in zip(dates, boxes, strict=True):
        scene = {"folder": f"{date}/scene", "nothing": f"pass{box[0]}"}.get(told_by)
        geotiff(tmp_path / f"{scene or 'site_' + date.replace('-', '')}.tif", GROUND + box[0])
        if told_by in ("file", "folder"):
            geojson(tmp_path / f"{date}{'/' * (told_by == 'folder')}ships.geojson", [box])
    if told_by in ("field", "nothing"):
        geojson(tmp_path / "ships.geojson", boxes, date=dates)
    if told_by == "nothing":
        with pytest.raises(UserError, match="differ in their date"):
            load_dataset(tmp_path)
    else:
        assert [r.boxes.tolist() for r in load_dataset(tmp_path).records] == [[b] for b in boxes]
        max(tmp_path.rglob("*.tif")).unlink()  # Its features must not move to the other date.
        assert [r.boxes.tolist() for r in load_dataset(tmp_path).records] == [boxes[:1]]


def test_boxes_on_nodata_are_dropped(tmp_path):
    geotiff(tmp_path / "a.tif", GROUND * (np.arange(200) < 100)[:, None].astype(np.uint8), nodata=0)
    write(tmp_path / "a.xml", voc(SHIP, ("ship", 70, 0, 110, 9), ("ship", 90, 20, 150, 40)))
    dataset = load_dataset(tmp_path)
    assert listed(dataset) == {"a.tif": [SHIP, ("ship", 70, 0, 110, 9)]}
    assert counts(dataset) == {"on_nodata": 1}


def test_labels_drawn_without_exif_turn_with_their_image(tmp_path):
    exif, stored = Image.Exif(), np.zeros((100, 200, 3), np.uint8)
    exif[0x0112], stored[10:50, 120:160] = 6, 255
    Image.fromarray(stored).save(tmp_path / "a.png", exif=exif)
    write(tmp_path / "a.xml", voc(("ship", 120, 10, 160, 50), size=(200, 100)))
    assert listed(load_dataset(tmp_path)) == {"a.png": [("ship", 50, 120, 90, 160)]}


@pytest.mark.parametrize(
    ("points", "description"), [("0.9 0.9 0.8 0.8", "kpt_shape: [2, 2]"), ("0.9 0.9 2 0 0 0", "")]
)
def test_keypoints_are_no_polygon(points, description, tmp_path):
    picture(tmp_path / "a.jpg")
    write(tmp_path / "a.txt", f"0 0.2 0.3 0.2 0.4 {points}")
    write(tmp_path / "data.yaml", f"names: [ship]\n{description}")
    assert listed(load_dataset(tmp_path)) == {"a.jpg": [SHIP]}


def test_parts_of_a_feature_are_objects_and_those_of_a_drawn_group_are_one(tmp_path):
    picture(tmp_path / "wkt/a.jpg")
    parts = shapely.MultiPolygon([shapely.box(20, 10, 60, 50), shapely.box(150, 60, 160, 70)])
    write(tmp_path / "wkt/l.csv", f'image,label,wkt\na.jpg,ship,"{parts.wkt}"')
    assert listed(load_dataset(tmp_path / "wkt")) == {"a.jpg": [SHIP, ("ship", 150, 60, 160, 70)]}
    picture(tmp_path / "drawn/a.jpg")
    shapes = [
        {"label": "ship", "group_id": 1, "shape_type": "rectangle", "points": [[30, 50], [20, 10]]},
        {
            "label": "ship",
            "group_id": 1,
            "shape_type": "polygon",
            "points": [[40, 20], [60, 20], [50, 30]],
        },
        {
            "label": "tank",
            "group_id": None,
            "shape_type": "circle",
            "points": [[100, 50], [103, 54]],
        },
    ]
    write(tmp_path / "drawn/a.json", json.dumps({"shapes": shapes, "imagePath": "a.jpg"}))
    assert listed(load_dataset(tmp_path / "drawn")) == {"a.jpg": [SHIP, ("tank", 95, 45, 105, 55)]}


def coco(folder, *annotations, categories=({"id": 1, "name": "ship"},)):
    picture(folder / "a.jpg")
    annotations = [{"image_id": 1, "category_id": 1} | more for more in annotations]
    content = {"images": [{"id": 1, "file_name": "a.jpg"}], "categories": categories}
    return write(folder / "l.json", json.dumps(content | {"annotations": annotations}))


def results(path, *rows):
    return write(path, json.dumps([{"image_id": 1, "score": 0.9} | row for row in rows]))


def test_coco_masks_areas_root_classes_and_names_in_results(tmp_path):
    mask = {"size": [100, 200], "counts": [2010, *[40, 60] * 39, 40, 14050]}
    root = {"id": 0, "name": "vessels", "supercategory": "none"}
    categories = root, {"id": 1, "name": "ship", "supercategory": "vessels"}
    data = coco(tmp_path / "set", {"segmentation": mask, "area": 600}, categories=categories)
    assert listed(load_dataset(data)) == {"a.jpg": [SHIP]} and load_dataset(data).classes == (
        "ship",
    )
    found = results(
        tmp_path / "f.json", {"category_id": 0, "category_name": "ship", "bbox": [20, 10, 40, 40]}
    )
    scores = evaluate(data=data, detections=found)
    assert scores["map50"] == 1 and scores["coco"]["ap_small"] == pytest.approx(1)


def test_training_on_nothing_but_crowds_is_refused(tmp_path):
    for side in ("train", "val"):
        coco(tmp_path / side, {"bbox": [20, 10, 40, 40], "iscrowd": 1})
    with pytest.raises(UserError, match="only difficult or crowd.*iscrowd"):
        prepare(load_config("fast", data=tmp_path, workdir=tmp_path / "run"))


def test_visdrones_ignored_regions_excuse_every_class(tmp_path):
    picture(tmp_path / "set/images/a.jpg")
    write(tmp_path / "set/annotations/a.txt", "20,10,40,40,1,4,0,0\n100,0,100,100,0,0,0,0")
    rows = "a.jpg,car,110,10,130,30,0.9\na.jpg,car,20,10,60,50,0.5"
    found = write(tmp_path / "f.csv", HEADER.replace("\n", ",score\n") + rows)
    scores = evaluate(data=tmp_path / "set", detections=found, classes=("car",))
    assert (scores["map50"], scores["map50_95"]) == pytest.approx((1, 1))


def test_a_box_without_a_name_has_the_only_class_and_all_bad_files_are_listed(tmp_path):
    voc_image(tmp_path / "a.jpg", SHIP)
    for name in "bc":
        voc_image(tmp_path / f"{name}.jpg", ("", *SHIP[1:]))
    assert listed(load_dataset(tmp_path)) == {f"{name}.jpg": [SHIP] for name in "abc"}
    voc_image(tmp_path / "d.jpg", ("car", *SHIP[1:]))
    with pytest.raises(UserError, match=r"2 label files.*b\.xml.*c\.xml"):
        load_dataset(tmp_path)


def test_layers_name_classes_and_an_area_is_no_object(tmp_path):
    geotiff(tmp_path / "a.tif", GROUND)
    layers = {"ships": (20, 10, 60, 50), "cars": (70, 60, 80, 70), "aoi": (0, 0, 100, 100)}
    for name, box in layers.items():
        shape = shapely.box(*UTM * box[:2], *UTM * box[2:])
        options = {"layer": name, "crs": "EPSG:32633", "geometry_type": "Polygon"}
        pyogrio.raw.write(
            str(tmp_path / "l.gpkg"), np.array([shape.wkb], object), [], [], **options
        )
    for aoi in ("", str(tmp_path / "l.gpkg")):
        dataset = load_dataset(DataConfig(data=str(tmp_path), aoi=aoi))
        assert listed(dataset) == {"a.tif": [("ships", 20, 10, 60, 50), ("cars", 70, 60, 80, 70)]}
        assert dataset.records[0].window == (0, 0, 100, 100)


@pytest.mark.parametrize(
    "more",
    [
        {"data.yaml": "names: [ship]", "labels/train_original/a.txt": "1 1 9 1 9 9 1 9 ship 0"},
        {"data.yaml": "nc: 1\ntrain: images/train", "classes.txt": "ship"},
        {"images/train/_darknet.labels": "ship"},
        {"../../my.yaml": "path: set\ntrain: images/train\nnames: [ship]"},
    ],
)
def test_yolo_as_exporters_lay_it_out(more, tmp_path):
    root = tmp_path / "datasets/set"
    picture(root / "images/train/a.jpg")
    for name, content in ({"labels/train/a.txt": "0 0.2 0.3 0.2 0.4"} | more).items():
        write(root / name, content)
    dataset = load_dataset(next(tmp_path.glob("*.yaml"), root))
    assert [*listed(dataset).values()] == [[SHIP]] and [*dataset.splits] == ["train"]


def test_a_rotation_column_is_not_guessed_at(tmp_path):
    picture(tmp_path / "a.jpg")
    write(tmp_path / "l.csv", HEADER.replace("\n", ",angle\n") + "a.jpg,ship,20,10,60,50,1.2")
    with pytest.raises(UserError, match="line 2.*rotation"):
        load_dataset(tmp_path)
