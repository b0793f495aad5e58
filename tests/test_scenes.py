"""Detection in whole scenes: tiles, merging, bands and maps."""

import json
import sqlite3
import tracemalloc

import blobs
import numpy as np
import pyogrio
import pytest
import rasterio
import shapely
from blobs import painted, same_boxes
from helpers import UTM, geojson, geotiff, lattice, picture, write
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from rasterio import Affine
from rasterio.warp import transform as reproject

from yolo_rs.errors import UserError
from yolo_rs.imagery import sources
from yolo_rs.imagery.bands import Bands
from yolo_rs.spec import Imagery

RGB = ("red", "green", "blue")


def shown(path, **bands):
    image = sources.open_image(path, Bands(**bands))
    return image.read((0, 0, *image.size), *image.size)


@given(st.integers(0, 10**6))
def test_each_object_gives_one_whole_box_wherever_the_seams_fall(seed):
    random = np.random.default_rng(seed)
    size, boxes = random.integers(300, 700, 2), []
    for _ in range(60):  # From specks to objects that span three tiles.
        sides = np.exp(random.uniform(np.log(4), np.log(280), 2)).astype(int)
        corner = random.integers(0, size - sides + 1)
        box = np.r_[corner, corner + sides]
        if all((box[:2] > other[2:]).any() or (other[:2] > box[2:]).any() for other in boxes):
            boxes.append(box)
    same_boxes(blobs.detector()(painted(size, boxes)).boxes, boxes)


def test_ships_moored_side_by_side_across_a_seam_stay_apart():
    ships = [[70, 90 + 9 * i, 190, 98 + 9 * i] for i in range(6)]
    same_boxes(blobs.detector()(painted((330, 330), ships)).boxes, ships)


@pytest.mark.parametrize("size", [(40, 30), (128, 128), (129, 129), (500, 31)])
def test_a_scene_near_the_size_of_a_tile(size, tmp_path):
    boxes = [[2, 3, 12, 11], [size[0] - 9, size[1] - 8, *size]]
    same_boxes(blobs.detector()(geotiff(tmp_path / "a.tif", painted(size, boxes))).boxes, boxes)


def test_a_large_scene_has_no_cap_and_is_never_whole_in_memory(tmp_path):
    boxes = lattice(6000, side=10, pitch=40, columns=30) + 5
    path = geotiff(tmp_path / "a.tif", painted((1250, 8100), boxes), compress="deflate")
    detector = blobs.detector()
    detector.runner.seen = type("Nothing", (), {"__iadd__": lambda self, _: self})()
    detector(painted((300, 300), boxes[:1]))  # Imports are not the scene's memory.
    tracemalloc.start()
    found = detector(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert sorted(found.boxes.tolist()) == sorted(boxes.tolist())
    assert peak < 1250 * 8100 * 3 * 0.6


def test_only_an_image_much_larger_than_the_training_images_is_tiled(capsys):
    detector, box = blobs.detector(Imagery(scale=0.5, whole_up_to=400)), [[100, 120, 160, 200]]
    same_boxes(detector(painted((384, 384), box)).boxes, box, 2)
    assert len(detector.runner.seen) == 1 and not capsys.readouterr().err
    same_boxes(detector(painted((1000, 500), box)).boxes, box, 1)
    assert len(detector.runner.seen) == 1 + 5 * 3 and "0.5 times" in capsys.readouterr().err
    whole = blobs.detector(whole=True)
    assert len(whole(painted((1000, 500), box))) == len(whole.runner.seen) == 1


@pytest.mark.parametrize(("across", "down"), [(0.25, 0.25), (2, 2), (0.5, 1)])
def test_a_scene_is_resampled_to_the_models_resolution(across, down, tmp_path):
    box = np.array([[16, 24, 48, 56]]) / ([across, down] * 2)  # A square of 32 m.
    image = painted((int(100 / across), int(100 / down)), box)
    path = geotiff(tmp_path / "a.tif", image, Affine(across, 0, 500_000, 0, -down, 6e6))
    detector = blobs.detector(Imagery(scale=1.0, whole_up_to=0, resolution=1.0))
    same_boxes(detector(path).boxes, box, 0.6)
    assert (detector.runner.seen[0][..., 0] > 145).sum() == pytest.approx(32 * 32, abs=8)


def test_a_scene_far_too_coarse_is_refused(tmp_path):
    path = geotiff(tmp_path / "a.tif", painted((50, 50), []), Affine(30, 0, 5e5, 0, -30, 6e6))
    with pytest.raises(UserError, match="too coarse.*30 m"):
        blobs.detector(Imagery(1.0, 0, resolution=0.5))(path)


@pytest.mark.parametrize("dtype", ["uint16", "int16", "float32", "float64", "uint32"])
def test_one_stretch_serves_the_whole_scene(dtype, tmp_path):
    ramp = np.tile(np.linspace(100, 2047, 1000), (128, 1)).astype(dtype)
    detector = blobs.detector()
    detector(geotiff(tmp_path / "a.tif", ramp))
    first, *_, last = detector.runner.seen
    assert first.min() == 0 and first.max() < 40 and last.min() > 215 and last.max() == 255


def test_fixed_values_and_percentiles(tmp_path):
    path = geotiff(tmp_path / "a.tif", np.uint16([np.arange(0, 1001, 10)]))
    assert shown(path, stretch="0,510").pixels[0, [0, 20, 99], 0].tolist() == [0, 100, 255]
    assert shown(path, stretch="20%,71%").pixels[0, [20, 30, 71], 0].tolist() == [0, 50, 255]


@pytest.mark.parametrize("kind", ["nodata", "nan", "alpha", "mask"])
def test_what_holds_no_data_is_not_stretched_searched_or_paid_for(kind, tmp_path):
    scene = painted((900, 128), [[30, 30, 60, 60], [600, 30, 640, 60]]).astype(np.float32)
    scene[100:, :100] = 250
    options = {}
    if kind in ("nodata", "nan"):
        scene[:, 150:] = {"nodata": -9999, "nan": np.nan}[kind]
        options = {"nodata": -9999} if kind == "nodata" else {}
    else:
        scene = scene.astype(np.uint16)
        valid = np.tile(np.uint16(np.arange(900) < 150), (128, 1))
        scene[100:, 150:] = 60_000
    if kind == "alpha":
        scene, options = np.dstack([scene, valid * 65535]), {"roles": (*RGB, "alpha")}
    path = geotiff(tmp_path / "a.tif", scene, **options)
    if kind == "mask":
        with rasterio.open(path, "r+") as file:
            file.write_mask(valid > 0)
    detector = blobs.detector()
    same_boxes(detector(path).boxes, [[30, 30, 60, 60]])
    assert len(detector.runner.seen) == 2


def test_bands_are_taken_by_their_roles_or_as_named_and_never_guessed(tmp_path):
    values = np.uint8([[np.arange(1, 9) * 10]])
    bgr = geotiff(tmp_path / "a.tif", values[..., :4], roles=(*RGB[::-1], "undefined"))
    eight = geotiff(tmp_path / "b.tif", values)
    assert shown(bgr).pixels.tolist() == [[[30, 20, 10]]]
    assert shown(eight, indexes=(5, 3, 2, 8, 1)).pixels.tolist() == [[[50, 30, 20, 80, 10]]]
    assert shown(eight, indexes=(7,)).pixels.tolist() == [[[70, 70, 70]]]
    with pytest.raises(UserError, match="8 bands and does not say"):
        blobs.detector()(eight)
    trained = blobs.detector(Imagery(1.0, 0, band_count=8), {"bands": "5,3,2"})
    trained(eight)
    assert trained.runner.seen[0][0, 0].tolist() == [50, 30, 20]
    for other in (bgr, picture(tmp_path / "a.png")):
        with pytest.raises(UserError, match="trained on bands 5,3,2 of 8"):
            trained(other)
    with pytest.raises(UserError, match="names 2 bands"):
        blobs.detector(bands=(1, 2))


def test_a_palette_is_shown_in_its_colours(tmp_path):
    path = geotiff(tmp_path / "a.tif", np.uint8([[0, 1]]), photometric="palette")
    with rasterio.open(path, "r+") as file:
        file.write_colormap(1, {0: (1, 2, 3, 255), 1: (40, 50, 60, 255)})
    assert shown(path).pixels.tolist() == [[[1, 2, 3], [40, 50, 60]]]


@pytest.mark.parametrize(
    ("crs", "transform", "metres"),
    [
        ("EPSG:32633", UTM, (20, 10)),
        ("EPSG:32633", UTM * Affine.rotation(30), (20, 10)),
        ("EPSG:32633", Affine(0.5, 0, 500_000, 0, 0.5, 6e6), (20, 10)),
        ("EPSG:4326", Affine(1e-5, 0, 15, 0, -5e-6, 60), (22.32, 11.14)),
        ("EPSG:3857", Affine(1, 0, 1e6, 0, -1, 8_399_738), (20.05, 10.0)),
    ],
)
def test_features_land_on_the_object(crs, transform, metres, detect, tmp_path):
    path = geotiff(
        tmp_path / "a.tif", painted((300, 200), [[100, 110, 140, 130]], [1]), transform, crs
    )
    for name in ("a.geojson", "a.gpkg"):
        assert detect(path, output=tmp_path / name) == 0
    x, y = transform * np.array([(100, 110), (140, 110), (140, 130), (100, 130)]).T

    content = json.loads((tmp_path / "a.geojson").read_text())
    (feature,) = content["features"]
    ring = shapely.Polygon(feature["geometry"]["coordinates"][0])
    wanted = shapely.Polygon(zip(*reproject(crs, "EPSG:4326", x, y), strict=True))
    assert (
        "crs" not in content
        and ring.exterior.is_ccw
        and (ring & wanted).area > 0.97 * (ring | wanted).area
    )
    own = feature["properties"]
    assert (own["label"], own["score"]) == ("=green", 0.9)
    assert (own["width_m"], own["height_m"]) == pytest.approx(metres, rel=0.02)

    with sqlite3.connect(tmp_path / "a.gpkg") as package:
        *bounds, code = package.execute(
            "select min_x, min_y, max_x, max_y, srs_id from gpkg_contents"
        ).fetchone()
    assert f"EPSG:{code}" == crs
    np.testing.assert_allclose(bounds, [x.min(), y.min(), x.max(), y.max()], atol=abs(transform.e))


def test_an_area_of_interest_bounds_the_search(detect, tmp_path, capsys):
    path = geotiff(
        tmp_path / "a.tif", painted((1500, 200), [[90, 20, 130, 40], [1000, 20, 1040, 40]])
    )
    area = geojson(tmp_path / "aoi.geojson", [[50, 0, 120, 100]], to="EPSG:4326")
    assert detect(path, aoi=area) == 0
    assert capsys.readouterr().out.splitlines()[1:] == [
        f"{path},red,0.90000,90.00,20.00,130.00,40.00"
    ]
    assert detect(path, aoi=area, output=area) == 2
    assert "one of the inputs" in capsys.readouterr().err
    assert detect(path, aoi=geojson(tmp_path / "far.geojson", [[-900, 0, -800, 9]])) == 2


def test_a_map_needs_a_georeference_and_csv_does_not(detect, tmp_path, capsys):
    Image.fromarray(painted((300, 300), [[5, 5, 20, 20]])).save(tmp_path / "a.tif")
    assert detect(tmp_path / "a.tif", output=tmp_path / "a.geojson") == 2
    assert "no georeference" in capsys.readouterr().err
    assert detect(tmp_path / "a.tif", output=tmp_path / "a.csv", draw=tmp_path / "drawn") == 0
    assert "Found 1 red" in capsys.readouterr().err and (tmp_path / "drawn/a.tif").exists()


def test_only_earlier_detections_are_ever_replaced(detect, tmp_path, monkeypatch):
    path = geotiff(tmp_path / "in/a.tif", painted((400, 400), [[5, 5, 20, 20]]), compress="deflate")
    labels = geojson(tmp_path / "labels.geojson", [[0, 0, 9, 9]], name=["mine"])
    assert detect(path, output=labels) == 2 and "mine" in labels.read_text()
    output = tmp_path / "out/found.gpkg"
    assert detect(geotiff(tmp_path / "in/b.tif", painted((9, 9), [])), output=output) == 0
    assert pyogrio.read_info(output, "detections")["features"] == 0
    assert detect(path, output=output) == 0
    before = output.read_bytes()
    assert detect(write(tmp_path / "in/cut.tif", path.read_bytes()[:-400]), output=output) == 2

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(blobs.BlobRunner, "__call__", interrupt)
    assert detect(path, output=output, score=0.01) == 130
    assert not list(output.parent.glob(".partial*")) and output.read_bytes() == before


@pytest.mark.parametrize(
    ("name", "bands", "masked"),
    [
        ("OSBS_029.tif", (), None),
        ("sample_geotiff.tif", (), False),
        ("ms1.tif", (3, 2, 1, 4), False),
        ("RGBA.uint16.tif", (), True),
        ("RGB.byte.tif", (), True),
    ],
)
def test_real_scenes(name, bands, masked, real):
    view = shown(real(f"scenes/{name}"), indexes=bands)
    valid = view.pixels if view.valid is None else view.pixels[view.valid]
    assert masked is None or (view.valid is not None) == masked
    assert name == "RGBA.uint16.tif" or (
        valid.min() < 30 and valid.max() > 225
    )  # That one is flat.


def test_a_deep_tiff_is_stretched_whatever_its_orientation(tmp_path):
    Image.fromarray(np.uint16([np.arange(2048)])).save(tmp_path / "a.tif", tiffinfo={274: 3})
    assert shown(tmp_path / "a.tif").pixels.max() == 255
