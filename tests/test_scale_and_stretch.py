"""The network sees the ground at the scale, and with the contrast, that it was trained at."""

import blobs
import cv2
import numpy as np
import pytest
from blobs import painted, same_boxes
from helpers import geotiff, write
from rasterio import Affine

from yolo_rs.config import load_config
from yolo_rs.datasets import auto_settings, load_dataset
from yolo_rs.errors import UserError
from yolo_rs.imagery import photos, sources
from yolo_rs.imagery.bands import Bands
from yolo_rs.spec import Imagery

TRAINED_ON_256 = Imagery(scale=0.5, whole_from=170, whole_up_to=384)
# At 60 degrees north these pixels are twice as high as they are wide.
DEGREES = Affine(1e-5, 0, 15, 0, -1e-5, 60)


def red_extent(detector):
    return cv2.boundingRect(np.uint8(detector.runner.seen[0][..., 0] > 145))[2:]


@pytest.mark.parametrize(
    ("side", "whole", "seen"), [(64, False, 16), (256, False, 16), (64, True, 64)]
)
def test_a_small_image_is_not_blown_up(side, whole, seen):
    detector, box = blobs.detector(TRAINED_ON_256, whole=whole), [[16, 16, 48, 48]]
    same_boxes(detector(painted((side, side), box)).boxes, box, 0.6)
    assert red_extent(detector) == (seen, seen)


@pytest.mark.parametrize("viewing", [{}, {"whole": True}, {"scale": 0.4}])
def test_a_square_on_the_ground_is_shown_square(viewing, tmp_path):
    box = [[40, 20, 120, 60]]
    path = geotiff(tmp_path / "a.tif", painted((256, 128), box), DEGREES, "EPSG:4326")
    detector = blobs.detector(TRAINED_ON_256, **viewing)
    same_boxes(detector(path).boxes, box, 2)
    width, height = red_extent(detector)
    assert abs(width - height) <= 1


def test_it_is_square_in_training_too(tmp_path):
    geotiff(tmp_path / "a.tif", painted((256, 128), []), DEGREES, "EPSG:4326")
    write(tmp_path / "a.txt", "0 0.5 0.5 0.2 0.2")
    chip = auto_settings.plan(load_config("fast"), load_dataset(tmp_path).records).samples[0]
    width, height = chip.boxes[0, 2:] - chip.boxes[0, :2]
    assert width == pytest.approx(height, rel=0.02)


def shown(path):
    image = sources.open_image(path, Bands())
    return image.read((0, 0, *image.size), *image.size).pixels.astype(float)


@pytest.fixture(scope="module")
def land():
    """Textured 8-bit ground that uses the whole range."""
    coarse = np.random.default_rng(0).integers(0, 256, (40, 40, 3), np.uint8)
    return cv2.resize(coarse, (400, 400), interpolation=cv2.INTER_CUBIC)


@pytest.mark.parametrize(
    ("dtype", "value", "rows", "options"),
    [
        ("uint16", 200, 1, {}),
        ("uint16", 0, 200, {}),
        ("uint16", 65535, 200, {}),
        ("int16", -9999, 30, {}),
        ("float32", np.finfo("float32").min, 100, {"nodata": -3.402823e38}),
    ],
)
def test_a_collar_does_not_change_the_picture(dtype, value, rows, options, land, tmp_path):
    deep = land.astype(dtype) * 8 + 200
    deep[:rows] = value
    assert np.abs(shown(geotiff(tmp_path / "a.tif", deep, **options)) - land)[rows:].mean() < 2


def test_nodata_in_one_band_does_not_either(land, tmp_path):
    deep = land.astype("float32")
    deep[:100, :, 1] = -9999
    assert np.abs(shown(geotiff(tmp_path / "a.tif", deep, nodata=-9999)) - land)[100:].mean() < 2


@pytest.mark.parametrize("rows", [1, 4, 40])
def test_cloud_leaves_the_ground_bright(rows, land, tmp_path):
    deep = land.astype("uint16") * 8 + 200
    deep[:rows] = np.random.default_rng(0).integers(8000, 9900, deep[:rows].shape)
    assert shown(geotiff(tmp_path / "a.tif", deep))[rows:].std() > 0.9 * land.std()


@pytest.mark.parametrize("noise", [0, 16])
def test_a_few_objects_on_even_ground_keep_their_shades(noise, tmp_path):
    sea = np.random.default_rng(0).normal(500, noise, (600, 600))
    sea[100:110, 100:110], sea[110:120, 100:110] = 1300, 2100
    picture = shown(geotiff(tmp_path / "a.tif", np.uint16(sea)))[..., 0]
    assert picture[300:].mean() == pytest.approx(255 * 500 / 2100, abs=2)
    assert picture[300:].std() < 4
    assert (picture[105, 105], picture[115, 105]) == pytest.approx((255 * 1300 / 2100, 255), abs=2)


@pytest.mark.parametrize("gain", [8, 257])
def test_a_16_bit_png_is_stretched_as_a_tiff_is(gain, land, tmp_path):
    cv2.imwrite(str(tmp_path / "a.png"), land[..., ::-1].astype(np.uint16) * gain)
    assert np.abs(shown(tmp_path / "a.png") - land).mean() < 1


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_an_image_that_must_be_decoded_whole_is_decoded_once(name, tmp_path, monkeypatch):
    pixels, path = painted((2100, 2100), [[2000, 2000, 2040, 2040]]), tmp_path / name
    if name == "a.png":
        cv2.imwrite(str(path), pixels[..., ::-1])
    else:
        geotiff(path, pixels, compress="deflate", blockysize=2100, photometric="rgb")
    window, nowhere = (1990, 1990, 2050, 2050), np.zeros((0, 4))
    sources.glance(path, nowhere, 60, (0, 0, 60, 60))
    monkeypatch.setattr(photos, "read", None)
    monkeypatch.setattr(type(sources.open_image(path, Bands())), "_read", None)
    np.testing.assert_array_equal(
        sources.glance(path, nowhere, 60, window)[0], pixels[1990:2050, 1990:2050]
    )


def test_a_validation_scene_far_too_coarse_is_named(tmp_path):
    geotiff(tmp_path / "a.tif", painted((50, 50), []), Affine(30, 0, 5e5, 0, -30, 6e6))
    write(tmp_path / "a.txt", "0 0.5 0.5 0.2 0.2")
    spec = blobs.detector(Imagery(1.0, 0, resolution=0.5)).spec
    with pytest.raises(UserError, match="a.tif cannot be read: it is too coarse"):
        load_dataset(tmp_path).records[0].presentation(spec)
