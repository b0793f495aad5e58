"""A file's role is established, not assumed."""

import json

import numpy as np
import pytest
import rasterio
from helpers import UTM, command, counts, geojson, geotiff, listed, picture, voc_image, write
from PIL import Image

from yolo_rs import receipts
from yolo_rs.config import DataConfig, load_config
from yolo_rs.datasets import auto_settings, load_dataset
from yolo_rs.errors import UserError
from yolo_rs.imagery import sources

SHIP, BOX, LINE = ("ship", 20, 10, 60, 50), [20, 10, 60, 50], "0 0.2 0.3 0.2 0.4"
GROUND = np.random.default_rng(0).integers(1, 255, (100, 200, 3), np.uint8)
LABELS = {
    "labels.csv": lambda path: write(
        path, "image,label,xmin,ymin,xmax,ymax\na.tif,ship,20,10,60,50"
    ),
    "labels.json": lambda path: geojson(path, [BOX], label=["ship"]),
    "a.txt": lambda path: [write(path, LINE), write(path.with_name("classes.txt"), "ship")],
}
FOUND = {
    "images": [{"id": 1, "file_name": "a.tif"}],
    "categories": [{"id": 1, "name": "car"}],
    "annotations": [{"image_id": 1, "category_id": 1, "bbox": [1, 1, 9, 9], "score": 0.8}],
}
DETECTIONS = {
    "found.csv": lambda path: write(
        path, "image,label,conf,xmin,ymin,xmax,ymax\na.tif,car,0.8,1,1,9,9"
    ),
    "found.json": lambda path: write(path, json.dumps(FOUND)),
    "found.geojson": lambda path: geojson(path, [[1, 1, 9, 9]], label=["car"], score=[0.8]),
    "predict/labels/a.txt": lambda path: write(path, "0 0.5 0.5 0.1 0.1 0.8"),
}


@pytest.mark.parametrize("labels", LABELS)
@pytest.mark.parametrize("detections", DETECTIONS)
def test_detections_beside_labels_are_never_labels(labels, detections, tmp_path):
    geotiff(tmp_path / "a.tif", GROUND)
    LABELS[labels](tmp_path / labels)
    DETECTIONS[detections](tmp_path / detections)
    dataset = load_dataset(tmp_path)
    assert listed(dataset) == {"a.tif": [SHIP]} and dataset.classes == ("ship",)


def test_detections_alone_are_labels_once_someone_has_corrected_them(tmp_path):
    picture(tmp_path / "a.tif")
    rows = "image,label,score,xmin,ymin,xmax,ymax\na.tif,ship,0.9,20,10,60,50\n"
    receipts.write_text(tmp_path / "found.csv", rows + "a.tif,ship,0.3,1,1,9,9")
    with pytest.raises(UserError, match="found.csv is a result.*nobody has corrected"):
        load_dataset(tmp_path)
    write(tmp_path / "found.csv", rows)
    assert listed(load_dataset(tmp_path)) == {"a.tif": [SHIP]}


def test_ground_that_only_detections_cover_is_never_background(tmp_path):
    geotiff(tmp_path / "set/a.tif", GROUND)
    geotiff(tmp_path / "set/b.tif", GROUND[::-1], UTM * rasterio.Affine.translation(300, 0))
    geojson(tmp_path / "set/labels.geojson", [BOX], label=["ship"])
    geojson(
        tmp_path / "set/found.geojson", [[150, 10, 190, 50], [320, 10, 360, 50]], score=[0.9, None]
    )
    area = geojson(tmp_path / "area.geojson", [[0, 0, 500, 100]])
    (record,) = load_dataset(DataConfig(data=str(tmp_path / "set"), aoi=str(area))).records
    assert record.name == "a.tif" and record.cutout.outline.area == pytest.approx(
        200 * 100 - 40 * 40
    )


@pytest.mark.parametrize(
    "mask", ["labels/a.png", "other/a.png", "images/a_mask.png", "images/b.png"]
)
def test_a_mask_is_no_image(mask, tmp_path):
    picture(tmp_path / "images/a.png")
    write(tmp_path / mask.replace("images", "labels").rpartition("/")[0] / "a.txt", LINE)
    Image.fromarray(np.uint8(GROUND[..., 0] > 128)).save(tmp_path / mask)
    assert [*listed(load_dataset(tmp_path))] == ["images/a.png"]


def test_a_height_model_is_no_scene_unless_it_is_all_there_is(tmp_path):
    geotiff(tmp_path / "surface.tif", np.float32(GROUND[..., 0]))
    geojson(tmp_path / "labels.geojson", [BOX])
    assert [*listed(load_dataset(tmp_path))] == ["surface.tif"]
    geotiff(tmp_path / "ortho.tif", GROUND)
    dataset = load_dataset(tmp_path)
    assert [*listed(dataset)] == ["ortho.tif"] and counts(dataset)["not_imagery"] == 1


def test_only_our_own_files_are_passed_over_and_not_their_folder(fitted, tmp_path):
    for site in ("report", "flight", "run"):
        voc_image(tmp_path / site / "a.jpg", SHIP)
    assert command("check", data=tmp_path / "report", output=tmp_path / "report") == 0
    write(tmp_path / "flight/run.json", '{"pilot": "A"}')
    write(tmp_path / "run/run.json", (fitted / "run.json").read_bytes())
    picture(tmp_path / "run/report/samples.jpg")
    dataset = load_dataset(tmp_path)
    assert len(dataset.records) == 3 and [*counts(dataset)] == ["own_output"]


@pytest.mark.parametrize(
    ("fourth", "bands"), [(GROUND[..., 0], 4), (np.uint8(GROUND[..., 0] > 50) * 255, 0)]
)
def test_a_band_tagged_alpha_is_data_if_it_holds_a_picture(fourth, bands, tmp_path):
    geotiff(
        tmp_path / "a.tif", np.dstack([GROUND, fourth]), roles=("red", "green", "blue", "alpha")
    )
    write(tmp_path / "a.txt", LINE)
    plan = auto_settings.plan(load_config("fast"), load_dataset(tmp_path).records)
    assert len(plan.config.bands) == bands


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.tif"])
@pytest.mark.parametrize("program", ["prj", "arcgis"])
def test_a_world_file_and_a_crs_beside_it_are_a_georeference(name, program, tmp_path):
    path, wkt = picture(tmp_path / name), rasterio.CRS.from_epsg(32633).to_wkt(version="WKT1_ESRI")
    write(path.with_suffix(f".{name[2]}{name[-1]}w"), "0.5\n0\n0\n-0.5\n500000.25\n5999999.75\n")
    if program == "prj":
        write(path.with_suffix(".prj"), wkt)
    else:
        inner = f"<SpatialReference><WKT>{wkt}</WKT></SpatialReference>"
        inner = f"<GeodataXform>{inner}</GeodataXform>"
        notes = f'<Metadata domain="xml:ESRI" format="xml">{inner}</Metadata>'
        write(tmp_path / f"{name}.aux.xml", f"<PAMDataset>{notes}</PAMDataset>")
    place = sources.raster_header(str(path)).georef
    assert place.transform == UTM and place.crs.to_epsg() == 32633
