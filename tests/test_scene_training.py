"""Scenes as training data: vector labels, areas, blocks, chips and bands."""

import json

import numpy as np
import pyogrio
import pytest
import shapely
import tensorflow as tf
from blobs import painted
from helpers import TINY, UTM, command, geojson, geotiff, lattice, voc, write
from PIL import Image
from rasterio import Affine

import yolo_rs
from yolo_rs.config import load_config
from yolo_rs.datasets import auto_settings, load_dataset, splits
from yolo_rs.datasets.record import NORMAL
from yolo_rs.errors import UserError
from yolo_rs.evaluation.scoring import evaluate
from yolo_rs.geometry.upright import iou
from yolo_rs.networks import build_network, weights
from yolo_rs.pipeline.sampler import Sampler
from yolo_rs.training.job import train

BOXES = lattice(64, side=16, pitch=60, columns=8) + 30
KINDS = [i % 3 % 2 for i in range(64)]
NAMES = [("tank", "château")[kind] for kind in KINDS]


@pytest.fixture
def district(tmp_path):
    """A scene whose left half is labelled. Its right half has objects too."""
    image = painted((1100, 520), np.vstack([BOXES, BOXES + [560, 0, 560, 0]]), KINDS * 2)
    geotiff(tmp_path / "data/scene.tif", image)
    geojson(tmp_path / "data/labels.geojson", BOXES, Class=NAMES)
    return tmp_path / "data"


@pytest.mark.parametrize("form", ["geojson", "degrees", "unnamed crs", "gpkg", "shp"])
def test_vector_labels_in_any_form_give_the_same_boxes(form, district):
    path = district / "labels.geojson"
    if form == "degrees":
        geojson(path, BOXES, to="EPSG:4326", Class=NAMES)
    elif form == "unnamed crs":
        write(
            path, json.dumps({k: v for k, v in json.loads(path.read_text()).items() if k != "crs"})
        )
    elif form != "geojson":
        meta, _, shapes, fields = pyogrio.raw.read(path)
        options = {"crs": meta["crs"], "geometry_type": "Polygon"}
        pyogrio.raw.write(
            str(path.with_suffix(f".{form}")), shapes, fields, meta["fields"], **options
        )
        path.unlink()
    dataset = load_dataset(district)
    (record,) = dataset.records
    np.testing.assert_allclose(record.boxes, BOXES, atol=0.05)
    assert [dataset.classes[i] for i in record.classes] == NAMES


def test_a_feature_without_a_geometry_is_counted(district):
    content = json.loads((district / "labels.geojson").read_text())
    content["features"][9]["geometry"] = None
    write(district / "labels.geojson", json.dumps(content))
    dataset = load_dataset(district)
    assert dataset.notes["no_geometry"].total() == 1 and len(dataset.records[0].boxes) == 63


def test_the_class_field(district):
    geojson(district / "labels.geojson", BOXES[:2], kind=[1, 2], note=["a", None])
    assert load_dataset(district).classes == ("object",)
    assert load_dataset(load_config(data=district, label_field="KIND")).classes == ("1", "2")
    assert load_dataset(load_config(data=district, label_field="note")).classes == ("a",)
    with pytest.raises(UserError, match="one of kind, note"):
        load_dataset(load_config(data=district, label_field="knid"))


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda d: geojson(d / "labels.geojson", BOXES + 5000), "lies on a scene"),
        (lambda d: geojson(d / "labels.geojson", BOXES, crs="EPSG:32610"), "lies on a scene"),
        (lambda d: write(d / "labels.geojson", '{"type": "Feat'), "cannot be read"),
        (lambda d: geojson(d / "site.geojson", [[0, 0, 500, 500]]), "give it as --aoi"),
        (lambda d: Image.new("RGB", (9, 9)).save(d / "scene.tif"), "no georeference"),
    ],
)
def test_labels_that_cannot_be_used_say_why(spoil, cause, district):
    spoil(district)
    with pytest.raises(UserError, match=cause):
        load_dataset(district)


def test_no_pixel_is_on_both_sides_and_unlabelled_ground_is_on_neither(district):
    # A second scene of the same ground, at another resolution.
    geotiff(district / "later.tif", painted((550, 260), BOXES / 2, KINDS), UTM * Affine.scale(2))
    config = load_config(**TINY | {"data": district, "scale": 1.0})
    dataset = load_dataset(config)
    split = splits.choose(dataset, config)
    assert "blocks of ground" in split.origin and "bounded_by_labels" in dataset.notes

    def ground(records):
        moved = (shapely.transform(r.cutout.outline, r.georef.to_ground) for r in records)
        return shapely.union_all(list(moved))

    plan = auto_settings.plan(config, split.train)
    chips, val = ground(plan.samples), ground(split.val)
    assert (chips & val).area < 1 and 0.1 < val.area / (chips | val).area < 0.5
    assert (chips | val).bounds == pytest.approx((*UTM * (30, 466), *UTM * (466, 30)), abs=1)


def test_chips_show_what_their_boxes_say_and_nothing_unlabelled(district):
    config = load_config(**TINY | {"data": district, "scale": 0.5})
    plan = auto_settings.plan(config, splits.choose(load_dataset(config), config).train)
    source = Sampler(plan.samples, plan.config)
    assert plan.imagery.resolution == pytest.approx(1, rel=0.01) and len(plan.samples) > 4
    for index in range(len(plan.samples)):
        image, boxes, classes = source.load(index)
        coloured = image.max(axis=2) > 200
        for (x1, y1, x2, y2), kind in zip(boxes.round().astype(int), classes, strict=True):
            assert kind < 0 or coloured[y1:y2, x1:x2].mean() > 0.4
            coloured[max(0, y1 - 1) : y2 + 1, max(0, x1 - 1) : x2 + 1] = False
        assert not coloured.any()


def test_an_area_of_interest_replaces_the_extent(district):
    area = geojson(district / "area.geojson", [[0, 0, 160, 520]], to="EPSG:4326")
    (record,) = load_dataset(load_config(data=district, aoi=area)).records
    assert record.cutout.outline.area == pytest.approx(160 * 520, rel=0.001)
    assert len(record.boxes) == 24 and (record.kinds == NORMAL).all()


def test_large_images_with_pixel_labels_are_cut_into_chips(tmp_path):
    boxes = lattice(100, side=20, pitch=250, columns=10) + 50
    Image.fromarray(painted((2600, 2500), boxes)).save(tmp_path / "a.png")
    write(tmp_path / "a.xml", voc(*(("ship", *box) for box in boxes.tolist()), size=(2600, 2500)))
    config = load_config("fast", data=tmp_path)
    plan = auto_settings.plan(config, splits.choose(load_dataset(config), config).train)
    assert plan.imagery.scale == 1.2 and plan.imagery.whole_up_to == 0
    assert 0 < sum(not len(chip.boxes) for chip in plan.samples) < len(plan.samples)
    assert command("check", data=tmp_path, output=tmp_path / "report") == 0


@pytest.mark.parametrize(("count", "bands"), [(1, ("1",)), (3, ()), (4, ("1", "2", "3", "4"))])
def test_by_default_a_model_takes_all_the_bands(count, bands, district):
    geotiff(district / "scene.tif", np.ones((520, 600, count), np.uint16))
    plan = auto_settings.plan(load_config("fast"), load_dataset(district).records)
    assert (plan.config.bands, plan.imagery.band_count) == (bands, len(bands))
    assert plan.config.stretch == "robust"


@pytest.mark.parametrize("bands", ["1,2", "1,2,3,4,5"])
def test_a_pretrained_first_layer_answers_to_grey_as_before(bands):
    rgb, other = (build_network(load_config(**TINY, bands=b), 1) for b in ((), bands))
    weights.transfer(weights.get_arrays(rgb), other)
    ours, theirs = (m.get_layer("stem").kernel.numpy().sum(axis=2) for m in (rgb, other))
    np.testing.assert_allclose(ours, theirs, atol=1e-6)


def test_five_deep_bands_from_training_to_a_map_and_a_server(district, tmp_path):
    rgb = painted((1100, 520), np.vstack([BOXES, BOXES + [560, 0, 560, 0]]), KINDS * 2)
    noise = np.random.default_rng(0).integers(0, 300, (520, 1100, 5))
    values = np.uint16(np.dstack([0 * rgb[..., :2], rgb[..., ::-1]]) * 6.0 + noise)
    scene, run = geotiff(district / "scene.tif", values), tmp_path / "run"
    settings = TINY | {"bands": "5,4,3,1", "scale": 1.5, "zoom": 1.1, "flips": "all"}
    trained = train(data=district, workdir=run, steps=500, **settings)
    assert trained["map50"] > 0.75 and "extent of the labels" in trained["title"]
    assert evaluate(run / "export", district, "all")["map50"] > 0.75
    assert command("detect", scene, model=run, output=tmp_path / "found.csv", score=0.005) == 0
    scored = evaluate(run, district, detections=tmp_path / "found.csv")
    assert scored["classes"]["tank"]["targets"] == trained["classes"]["tank"]["targets"]

    detector = yolo_rs.load(run)
    unlabelled = detector(scene).boxes
    assert (iou(BOXES + [560, 0, 560, 0], unlabelled).max(axis=1) > 0.5).mean() > 0.75
    piece = values[10:70, 10:70]
    served = tf.saved_model.load(str(run / "export/1")).signatures["serving_default"]
    scores = served(bands=np.float32(piece[None]))["scores"][0]
    ours = detector(piece, 0.005).scores
    np.testing.assert_allclose(scores[0], ours[0], atol=0.02)


def test_a_model_exports_with_a_band_that_its_scenes_call_alpha(district, tmp_path):
    roles = ("red", "green", "blue", "alpha")
    geotiff(district / "scene.tif", np.full((520, 600, 4), 90, np.uint8), roles=roles)
    train(data=district, workdir=tmp_path / "run", steps=1, **TINY | {"bands": "4,1,2,3"})
    served = tf.saved_model.load(str(tmp_path / "run/export/1")).signatures["serving_default"]
    assert served(bands=np.zeros((1, 40, 40, 4), np.float32))["boxes"].shape == (1, 2000, 4)
