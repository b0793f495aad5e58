"""Writing files so that nothing half-written is left under its final name."""

import contextlib
import functools
import json
import os
import re
import shutil
import socket
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeAlias

from yolo_rs.errors import UserError

PathLike: TypeAlias = str | os.PathLike[str]

# Unfinished files are named for their machine and process, so that abandoned ones can be told
# from those that another process is still writing.
_PARTIAL = f".partial-{zlib.crc32(socket.gethostname().encode()):08x}"


def require_writable(folder: Path, flag: str) -> None:
    """Checks before long work that `folder` can be made, and does not make it."""
    existing = next(path for path in (folder, *folder.parents) if path.exists())
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        raise UserError(
            f"--{flag} cannot be written, as {existing} is a file or is read-only: name another."
        )


def identity(path: PathLike) -> tuple[str, int, int]:
    """Equal for as long as a file is the same one, unchanged."""
    status = os.stat(path)
    return os.path.abspath(path), status.st_mtime_ns, status.st_size


def remove(path: Path) -> None:
    """Deletes a file or a folder, if it is there."""
    if path.is_dir():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)


@functools.cache
def _remove_abandoned(folder: Path) -> None:
    """Deletes what killed processes of this machine left unfinished."""
    # On Windows, os.kill would end the process that it asks about.
    for path in folder.glob(f"{_PARTIAL}-*") if os.name == "posix" else ():
        if owner := re.match(rf"{_PARTIAL}-(\d+)-", path.name):
            with contextlib.suppress(OSError):
                try:
                    os.kill(int(owner[1]), 0)
                except ProcessLookupError:
                    remove(path)


@contextlib.contextmanager
def scratch_beside(path: Path) -> Iterator[Path]:
    """Yields a hidden name in the folder of `path`. What is left under that name is deleted."""
    path.parent.mkdir(parents=True, exist_ok=True)
    _remove_abandoned(path.parent)
    partial = path.with_name(f"{_PARTIAL}-{os.getpid()}-{path.name[-60:]}")
    try:
        yield partial
    finally:
        remove(partial)


@contextlib.contextmanager
def atomically(path: Path) -> Iterator[Path]:
    """Yields a hidden name for a file or folder, which becomes `path` once the block succeeds.

    This is for the inside of a run or an export. Elsewhere, use `receipts.writing`.
    """
    with scratch_beside(path) as partial:
        yield partial
        os.replace(partial, path)


def as_bytes(text: str) -> bytes:
    """UTF-8, with the bytes of a file name in another encoding left as they were."""
    return text.encode("utf-8", "surrogateescape")


def as_json(value: Any, indent: int | None = 1) -> str:
    return json.dumps(value, indent=indent, allow_nan=False) + "\n"


def write_text(path: Path, text: str) -> None:
    with atomically(path) as partial:
        partial.write_bytes(as_bytes(text))


def write_json(path: Path, value: Any, indent: int | None = 1) -> None:
    write_text(path, as_json(value, indent))
