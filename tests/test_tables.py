"""The script for the papers' tables. One finished run stands in for each preset's training."""

import shutil

import pytest
import tables
from paper_figures import TABLES

from yolo_rs.config import presets


@pytest.mark.parametrize("name", TABLES)
def test_every_table_is_written_beside_the_papers_figures(
    name, fitted, shapes, tmp_path, monkeypatch
):
    table, asked = TABLES[name], []
    (tmp_path / "hrrsd").symlink_to(shapes)
    monkeypatch.setenv("YOLO_RS_DATA", str(tmp_path))

    def train(config):
        asked.append(config)
        shutil.copytree(fitted, config.workdir)

    monkeypatch.setattr(tables, "train", train)
    *others, last = table.rows
    assert presets().keys() >= table.rows.keys()
    assert tables.main([name, f"--only={last}", "--width=0.25", f"--output={tmp_path}"]) == 0
    assert [(config.name, config.width) for config in asked] == [(last, 0.25)]
    text = (tmp_path / f"table_{name}.md").read_text(encoding="utf-8")
    assert "--width=0.25" in text and (tmp_path / f"table_{name}.png").exists()
    assert text.count("not run") == len(others) and text.count("quoted") == len(table.quoted)
    cells = next(line for line in text.splitlines() if f"`{last}` |" in line).split(" | ")[1:]
    for column, cell, paper in zip(table.columns, cells, table.rows[last], strict=True):
        assert f"({paper:g})" in cell
        assert column not in ("mAP50", "recall", "large") or float(cell.split()[0]) > 95
