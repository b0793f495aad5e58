"""Numbered folders that appear only when they are complete."""

import contextlib
import dataclasses
from collections.abc import Iterator
from pathlib import Path

from yolo_rs import files, runs
from yolo_rs.datasets import history
from yolo_rs.errors import UserError


def next_free(base: Path, marker: str) -> Path:
    """`marker` is the file that a version of this format holds."""
    taken = [path for path in base.glob("*") if path.name.isdecimal()]
    for path in taken:
        if (path / runs.EXPORT_FILE).exists() and not (path / marker).exists():
            raise UserError(f"{path} is an export of another format: name another --output.")
    return base / str(max((int(path.name) for path in taken), default=0) + 1)


@contextlib.contextmanager
def writing(version: Path, run: runs.Run) -> Iterator[Path]:
    """Yields the folder to write a run's export in, and then describes what was written.

    TF Serving loads any folder with an integer name, complete or not.
    """
    with files.atomically(version) as partial:
        (partial / runs.EXPORT_FILE).parent.mkdir(parents=True)
        yield partial
        checksums = {path.name: runs.checksum(path) for path in partial.iterdir() if path.is_file()}
        spec = dataclasses.replace(run.spec(), checksums=checksums)
        files.write_text(partial / runs.EXPORT_FILE, runs.as_json(spec))
        if stored := history.read(run.split_file):
            history.write_for_export(stored, partial / runs.EXPORT_SPLIT_FILE)
