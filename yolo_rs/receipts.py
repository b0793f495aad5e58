"""Writes results without ever replacing someone's work.

Each result gets a receipt: its SHA-256, in a file of the same name in the hidden folder `.yolo_rs`
beside it. A file is replaced only while it matches its receipt. The same receipts tell our own
results from the user's images and labels when a folder is read.
"""

import contextlib
import hashlib
import itertools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from yolo_rs import files
from yolo_rs.errors import UserError

FOLDER = ".yolo_rs"
# A GIS changes these first bytes of a GeoPackage just by opening it.
_SQLITE_HEADER = 100


def _receipt(path: Path) -> Path:
    return path.parent / FOLDER / path.name


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        if not file.read(_SQLITE_HEADER).startswith(b"SQLite format 3"):
            file.seek(0)
        return hashlib.file_digest(file, "sha256").hexdigest()


def _is_open(path: Path) -> bool:
    """SQLite keeps a GeoPackage's newest edits in one of these files until it is closed."""
    return any(os.path.exists(f"{path}-{end}") for end in ("wal", "journal"))


def is_untouched(path: files.PathLike) -> bool:
    """Whether a file is a result of ours that nobody has changed."""
    path = Path(os.path.realpath(path))
    try:
        listed = _receipt(path).read_text("ascii", "replace").split()
        return not _is_open(path) and _digest(path) in listed
    except OSError:
        return False


def obstacle(path: Path) -> str | None:
    """Why `path` must not be replaced, as the end of a sentence, or None if it may be."""
    path = Path(os.path.realpath(path))
    if _is_open(path):
        return "is open in a GIS, or was not closed by one: close it"
    if not path.exists() or (path.is_file() and not path.stat().st_size) or is_untouched(path):
        return None
    if _receipt(path).exists():
        return "has been changed since yolo_rs wrote it: move it away"
    return "is not a result that yolo_rs knows as its own: move it away"


def require_replaceable(*paths: Path) -> None:
    """Checks before long work that these results can be written."""
    for path in paths:
        if cause := obstacle(path):
            raise UserError(f"Writing would overwrite {path}, which {cause}, or write elsewhere.")


def free_name(path: Path) -> Path:
    """The first of found.1.csv, found.2.csv and so on that does not exist."""
    names = (path.with_name(f"{path.stem}.{n}{path.suffix}") for n in itertools.count(1))
    return next(name for name in names if not os.path.lexists(name))


@contextlib.contextmanager
def writing(path: Path) -> Iterator[BinaryIO]:
    """Yields a file that becomes `path` once the block succeeds and all of it is on the disk.

    If someone changed `path` in the meantime, both files are kept and the error says where.
    """
    path = Path(os.path.realpath(path))
    with files.scratch_beside(path) as partial:
        with partial.open("wb") as file:
            yield file
            file.flush()
            if path.exists():  # A full network disk may say so only now.
                os.fsync(file.fileno())
        cause = obstacle(path)
        target = free_name(path) if cause else path
        # The old digest stays, so that a kill between these two steps locks nobody out.
        digests = [_digest(file) for file in (partial, target) if file.exists()]
        files.write_text(_receipt(target), "\n".join(digests) + "\n")
        os.replace(partial, target)
    if cause:
        raise UserError(f"The result is in {target}, since {path} {cause} to use that name.")


def write_text(path: Path, text: str) -> None:
    with writing(path) as file:
        file.write(files.as_bytes(text))


def withdraw(path: Path) -> None:
    """Deletes an outdated result, if it is ours and untouched."""
    if is_untouched(path):
        path.unlink()
