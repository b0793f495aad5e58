"""Writing files so that nothing half-written is left under its final name."""

import contextlib
import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeAlias

from yolo_rs.errors import UserError

PathLike: TypeAlias = str | os.PathLike[str]


def require_writable(folder: Path, flag: str) -> None:
    """Checks before long work that `folder` can be made, and does not make it."""
    existing = next(path for path in (folder, *folder.parents) if path.exists())
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        raise UserError(
            f"--{flag} cannot be written, as {existing} is a file or is read-only: name another."
        )


@contextlib.contextmanager
def atomically(path: Path) -> Iterator[Path]:
    """Yields a hidden name for a file or folder, which becomes `path` once the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".partial-{os.getpid()}-{path.name}")
    try:
        yield partial
        os.replace(partial, path)
    finally:
        if partial.is_dir():
            shutil.rmtree(partial)
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomically(path) as partial:
        partial.write_text(text, encoding="utf-8", errors="surrogateescape", newline="")


def write_json(path: Path, value: Any, indent: int | None = 1) -> None:
    write_text(path, json.dumps(value, indent=indent, allow_nan=False) + "\n")
