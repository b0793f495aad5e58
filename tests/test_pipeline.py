import numpy as np
import pytest
from helpers import UNAUGMENTED, lattice, picture, record
from hypothesis import given
from hypothesis import strategies as st

from yolo_rs import recipes
from yolo_rs.config import load_config
from yolo_rs.datasets import load_dataset
from yolo_rs.datasets.record import DIFFICULT
from yolo_rs.pipeline import augment
from yolo_rs.pipeline.batches import batches
from yolo_rs.pipeline.sampler import Sampler

DENSE = load_config("rsod_dense")


@given(st.integers(0, 10**6), st.sampled_from([1, 4]), st.sampled_from([0, 32]))
def test_boxes_follow_their_pixels(seed, images, crop):
    size, square = crop or 96, np.float32([0, 0, 96, 96])
    config = load_config(
        **UNAUGMENTED
        | {"image_size": 96, "zoom": 1.5, "jitter": 0.2, "flips": "all", "crop_size": crop}
    )
    image = np.full((96, 96, 3), 127, np.uint8)
    image[20:50, 36:76] = 255
    sample = augment.Sample(image, np.float32([[36, 20, 76, 50]]), np.int32([3]))
    framing = augment.Framing(sample.boxes[0] if crop else square, square)
    uniform = np.random.default_rng(seed).random(augment.draws(images), np.float32)
    result = augment.augment([(sample, framing)] * images, uniform, augment.Settings.of(config))
    centres, covered = np.arange(size) + 0.5, np.zeros((size, size), bool)
    for x1, y1, x2, y2 in result.boxes.numpy():
        covered |= ((centres > x1) & (centres < x2)) & ((centres > y1) & (centres < y2))[:, None]
    shade = result.image.numpy()[..., 0]
    # An edge blurs over a pixel or two, and a corner is a quarter bright.
    assert (shade[covered] > 152).all() and (shade[~covered] < 197).all()


def test_a_sliver_of_an_object_is_ignored():
    boxes = np.float32([[-5, 0, 5, 10], [-9, 0, 1, 10], [-20, 0, -10, 10]])
    result = augment.clip(
        augment.Sample(None, boxes, np.int32([1, 1, 1])), np.float32([0, 0, 96, 96])
    )
    assert result.classes.numpy().tolist() == [1, -1, -1]
    assert result.boxes.numpy().tolist() == [[0, 0, 5, 10], [0, 0, 1, 10], [0, 0, 0, 0]]


def test_a_third_of_a_turn_of_hue_makes_red_green():
    config = load_config(**UNAUGMENTED | {"hue": 1 / 3, "exposure": 2})
    pixel = augment.recolour(
        np.float32([[[100, 0, 0]]]),
        np.float32([1, 0.5, 1]),
        np.zeros(5, np.float32),
        augment.Settings.of(config),
    )
    assert pixel.numpy().tolist() == [[[0, 200, 0]]]


def chosen(boxes, config=DENSE):
    """For each box, the cell corner, anchor size and stride of each of its predictions."""
    recipe = recipes.of(config)
    targets = recipe.assign(np.float32(boxes), np.zeros(len(boxes), np.int32))
    priors, slots = recipe.coder.priors(config.image_size)[:, :5], targets.slots.numpy()
    return [priors[s[w > 0]].tolist() for s, w in zip(slots, targets.weights.numpy(), strict=True)]


def test_a_box_takes_its_best_anchor_in_the_cell_of_its_centre():
    boxes = [[100, 50, 160, 140], [415.5, 10, 416.5, 11]]
    assert chosen(boxes) == [[[128, 88, 61, 88, 8]], [[412, 8, 21, 24, 4]]]


def test_the_worse_fit_of_two_takes_its_next_best_anchor():
    boxes = [[42, 42, 58, 58], [40, 40, 61, 62]]
    assert chosen(boxes) == [[[48, 48, 25, 31, 4]], [[48, 48, 21, 24, 4]]]


def test_only_boxes_past_the_number_of_anchors_are_lost():
    assert sorted(map(len, chosen([[40, 40, 60, 60]] * 14))) == [0] * 2 + [1] * 12


def test_yolov4_takes_every_anchor_above_its_threshold():
    # Shape IoUs with 30 × 30: 0.21333, 0.56, 0.71, 0.33, and then 0.2153.
    found = chosen([[100, 100, 130, 130]], load_config("yolov4"))[0]
    assert [prior[2:4] for prior in found] == [[12, 16], [19, 36], [40, 28], [36, 75], [76, 55]]


def test_a_thousand_boxes_are_all_trained_on(tmp_path):
    image = picture(tmp_path / "a.jpg", (416, 416))
    many = record(lattice(1001), kinds=[0] * 1000 + [DIFFICULT], image=image)
    config = load_config("rsod_dense", batch_size=2, **UNAUGMENTED)
    _, targets = next(iter(batches([many, record([], image=image)], config)))
    assert sorted(targets.weights.numpy().sum(axis=(1, 2))) == [0, 1000]


@pytest.mark.parametrize("preset", ["rsod_dense", "yolov4"])
def test_batches_follow_from_the_seed_and_the_step(preset, shapes):
    records = load_dataset(shapes).records

    def batch(seed, first, skip):
        config = load_config(preset, image_size=64, batch_size=3, seed=seed)
        images, targets = next(iter(batches(records, config, first).skip(skip)))
        return images.numpy().tobytes() + targets.boxes.numpy().tobytes()

    assert batch(0, 0, 4) == batch(0, 4, 0) != batch(1, 4, 0)


def test_the_cache_is_bounded_and_an_epoch_shows_every_image(shapes):
    source = Sampler(load_dataset(shapes).records, load_config(cache_mb=1))
    order = [source.index_at(position) for position in range(8, 16)]
    assert sorted(order) == list(range(8)) != order
    assert all(source.load(index)[0].shape == (416, 416, 3) for index in order)
    assert len(source.cache) == 2
