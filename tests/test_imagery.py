import struct
import zlib

import cv2
import numpy as np
import pytest
from helpers import letterbox, picture, write
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from yolo_rs.errors import BadFile
from yolo_rs.geometry.letterbox import Letterbox
from yolo_rs.imagery import photos


@pytest.mark.parametrize("size", [(3775, 1571), (1571, 3775)])
def test_a_box_comes_back_through_the_letterbox(size):
    image = np.zeros((size[1], size[0], 3), np.uint8)
    image[700:1300, 901:1502] = 255
    square, place = letterbox(image, 416)
    inside = square[place.top : place.top + place.height, place.left : place.left + place.width, 0]
    # The brightness's centre is measured on the pixels, apart from the arithmetic under test.
    moments = cv2.moments(inside)
    x = moments["m10"] / moments["m00"] + 0.5 + place.left
    y = moments["m01"] / moments["m00"] + 0.5 + place.top
    np.testing.assert_allclose(
        place.to_source(np.array([[x, y, x, y]]))[0, :2], (1201.5, 1000), atol=0.5
    )


@given(st.integers(1, 20_000), st.integers(1, 20_000), st.sampled_from([32, 416, 640]))
def test_letterbox_fits_and_inverts(width, height, size):
    place, whole = Letterbox.fit(width, height, size), np.array([[0, 0, width, height]])
    assert max(place.width, place.height) == size and min(place.width, place.height) >= 1
    np.testing.assert_allclose(place.to_source(place.to_input(whole)), whole, atol=0.01)


def test_shrinking_is_anti_aliased():
    stripes = np.tile(np.uint8([0, 255]), (1000, 500))[..., None].repeat(3, axis=2)
    assert abs(letterbox(stripes, 96)[0].astype(int) - 127).max() < 15


@pytest.mark.parametrize("suffix", [".jpg", ".png"])
def test_exif_orientation_gives_the_upright_image(suffix, tmp_path):
    stored, exif, path = np.zeros((40, 80, 3), np.uint8), Image.Exif(), tmp_path / f"a{suffix}"
    stored[:16, :16], exif[0x0112] = 255, 6
    Image.fromarray(stored).save(path, exif=exif)
    upright = photos.read(path)
    assert upright.shape == (80, 40, 3) and upright[4, -4, 0] > 240 and upright[4, 4, 0] < 15
    assert photos.probe(path)[0].size == (40, 80)


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [
        ("L", ".png"),
        ("P", ".png"),
        ("RGBA", ".png"),
        ("LA", ".png"),
        ("L", ".jpg"),
        ("CMYK", ".jpg"),
    ],
)
def test_modes_read_as_shown(mode, suffix, tmp_path):
    Image.new("RGB", (8, 8), (153, 153, 153)).convert(mode).save(tmp_path / f"a{suffix}")
    np.testing.assert_allclose(
        photos.read(tmp_path / f"a{suffix}"), np.full((8, 8, 3), 153), atol=2
    )


@pytest.mark.parametrize("number", range(1, 9))
def test_every_orientation_is_pillows(number, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = number
    path = picture(tmp_path / "a.jpg", (40, 24), exif=exif)
    np.testing.assert_array_equal(photos.read(path), ImageOps.exif_transpose(Image.open(path)))


def test_what_is_transparent_does_not_show(tmp_path):
    Image.new("RGBA", (4, 4), (9, 9, 9, 0)).save(tmp_path / "a.png")
    assert (photos.read(tmp_path / "a.png") == 255).all()


@pytest.mark.parametrize("suffix", [".jpg", ".png"])
@pytest.mark.parametrize("share", [0, 0.6])
def test_a_truncated_file_is_named(suffix, share, tmp_path):
    content = picture(tmp_path / f"cut{suffix}").read_bytes()
    path = write(tmp_path / f"cut{suffix}", content[: int(share * len(content))])
    for act in (photos.read, photos.probe):
        with pytest.raises(BadFile, match="cut"):
            act(path)


@pytest.mark.parametrize("side", [13_200, 60_000])
def test_a_huge_image_is_never_decoded_whole(side, tmp_path):
    content = bytearray(picture(tmp_path / "a.png").read_bytes())
    content[16:24] = struct.pack(">II", side, side)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    with pytest.raises(BadFile, match="170 megapixels"):
        photos.probe(write(tmp_path / "a.png", content))
