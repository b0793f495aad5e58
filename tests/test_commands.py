"""A user's mistake ends in one line and status 2, before any long work."""

import subprocess
import sys

import pytest
from helpers import command, write

from yolo_rs.config import presets


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("train --config=rsod_dnese", "Did you mean rsod_dense"),
        ("train --widht=1", "Did you mean --width"),
        ("train --width=wide", "wide"),
        ("train --width=nan", "finite"),
        ("train --steps=1 --steps=2", "more than once"),
        ("detect --whole --nowhole .", "more than once"),
        ("train --steps=0", "at least 1"),
        ("train --steps", "steps"),
        ("train --steps=5 --minutes=1", "give one"),
        ("train --image_size=400", "multiple of 32"),
        ("train --loss=l1", "one of squared"),
        ("train --anchors=1x2,3x4,5x6", "4 scales"),
        ("train --anchors=big", "pairs"),
        ("train --drops=30000", "shares"),
        ("train --rep", "--network=yolov4"),
        ("train --init=nowhere", "does not exist"),
        ("train --workdir=notes.txt", "is a file"),
        ("train rsod_dense", "Unexpected argument"),
        ("train --config=rsod_dense", "not in data/rsod: get it from https://"),
        ("train --config=rsod_dense --data=nowhere", "does not exist"),
        ("train --config=rsod_dense --data=.", "inside the data set"),
        ("train --bands=red", "band numbers"),
        ("train --stretch=98%,2%", "a low and a high end"),
        ("train --scale=1 --whole", "give one"),
        ("evaluate --model=. --data=.", "neither a run nor an export"),
        ("detect --model=.", "No image"),
        ("detect --model=. nowhere.jpg", "does not exist"),
        ("detect --model=. --output=a.xlsx .", ".gpkg, .geojson, .csv or .json"),
        ("detect --model=. --score=25 .", "from 0 to 1"),
        ("export --model=.", "--output"),
        ("export --output=a --format=saved_model --int8", "--format=litert"),
        ("export --output=a --data=.", "--int8"),
        ("check", "--data"),
        ("check --data=. --output=notes.txt/x", "cannot be written"),
        ("anchors --data=. --k=0", "from 1 to 64"),
        ("describe --config=yolov3", "--num_classes"),
    ],
)
def test_mistakes(line, cause, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("YOLO_RS_DATA", raising=False)
    write(tmp_path / "notes.txt", "mine")
    assert command(*line.split()) == 2
    printed = capsys.readouterr()
    assert not printed.out and printed.err.count("\n") == 1 and cause in printed.err
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_describe(capsys):
    assert command("describe") == 0
    listing = capsys.readouterr().out
    assert all(name in listing for name in presets())
    arguments = [sys.executable, "-m", "yolo_rs", "describe", "--config=rsod_dense"]
    done = subprocess.run(arguments, capture_output=True, encoding="utf-8", check=True)
    assert "Parameters: 62,714,700" in done.stdout and "52 × 52 × 512" in done.stdout
    assert not done.stderr
