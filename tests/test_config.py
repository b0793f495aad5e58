import dataclasses

import pytest
from helpers import write

from yolo_rs.config import as_flagfile, load_config, presets
from yolo_rs.errors import UserError


def test_first_papers_preset_has_its_table_4():
    c = load_config("rsod_dense")
    assert (c.image_size, c.batch_size, c.momentum, c.learning_rate) == (416, 8, 0.9, 1e-3)
    assert (c.full_steps(4), c.head.strides, c.nms_iou) == (50_000, (4, 8, 16, 32), 0.6)
    assert c.head.anchors[::11] == ((21, 24), (259, 271))


def test_second_papers_presets():
    c = load_config("dior_vehicle_b3")
    assert (c.batch_size, c.momentum, c.learning_rate, c.full_steps(1)) == (64, 0.949, 0.0013, 4000)
    assert (c.image_size, c.loss, c.classes, c.resplit) == (640, "giou", ("vehicle",), 0.6)
    assert load_config("nwpu_repdarknet").full_steps(10) == 20_000


@pytest.mark.parametrize("name", presets())
def test_a_preset_survives_being_stored(name, tmp_path):
    config = load_config(name)
    again = load_config(write(tmp_path / "again.flags", as_flagfile(config)))
    assert dataclasses.replace(again, config=name) == config


def test_includes_resolve_from_the_including_file_and_later_settings_win(tmp_path):
    write(tmp_path / "deep/base.flags", "--flagfile=rsod_dense\n--width=0.5\n--seed=3")
    top = write(
        tmp_path / "deep/top.flags", "\ufeff# Mine\r\n--flagfile=base.flags\r\n--seed=4 \r\n"
    )
    config = load_config(top, width=0.25)
    assert (config.width, config.seed, config.dense1, config.name) == (0.25, 4, True, "top")


def test_steps_replace_a_presets_minutes():
    config = load_config("demo", steps=5)
    assert (config.steps, config.minutes) == (5, None)


@pytest.mark.parametrize(
    ("content", "message"),
    [("--flagfile=a.flags", "circle"), ("\n--widht=1", "line 2.*--width"), ("width=1", "line 1")],
)
def test_a_bad_flagfile_is_named(content, message, tmp_path):
    with pytest.raises(UserError, match=message):
        load_config(write(tmp_path / "a.flags", content))
