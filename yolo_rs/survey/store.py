"""Keeps the result of each finished block in an SQLite file, beside the receipt of the output."""

import contextlib
import errno
import sqlite3
from collections.abc import Iterable, Iterator
from pathlib import Path

import filelock
import numpy as np
import safetensors.numpy
import shapely

from yolo_rs import receipts
from yolo_rs.errors import UserError
from yolo_rs.inference.merging import Found
from yolo_rs.survey.search import Searched


class Store:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        database.execute("CREATE TABLE IF NOT EXISTS blocks (key TEXT PRIMARY KEY, arrays, seen)")

    def keys(self) -> set[str]:
        return {key for (key,) in self._database.execute("SELECT key FROM blocks")}

    def put(self, key: str, searched: Searched) -> None:
        arrays = searched.found._asdict() | {"size": np.array(searched.size)}
        content = safetensors.numpy.save({k: np.ascontiguousarray(v) for k, v in arrays.items()})
        with self._database:
            self._database.execute(
                "REPLACE INTO blocks VALUES (?, ?, ?)", (key, content, searched.seen.wkb)
            )

    def get(self, key: str) -> Searched:
        query = "SELECT arrays, seen FROM blocks WHERE key = ?"
        content, seen = self._database.execute(query, (key,)).fetchone()
        arrays = safetensors.numpy.load(content)
        width, height = arrays.pop("size").tolist()
        return Searched(Found(**arrays), shapely.from_wkb(seen), (width, height))

    def keep_only(self, keys: Iterable[str]) -> None:
        with self._database:
            outdated = [(key,) for key in self.keys() - {*keys}]
            self._database.executemany("DELETE FROM blocks WHERE key = ?", outdated)


@contextlib.contextmanager
def beside(output: Path | None) -> Iterator[Store]:
    """The store of an output file. Without one it is temporary."""
    path = output and output.parent / receipts.FOLDER / f"{output.name[-200:]}.blocks"
    with contextlib.ExitStack() as stack:
        try:
            if path:
                path.parent.mkdir(parents=True, exist_ok=True)
                stack.enter_context(filelock.FileLock(f"{path}.lock", blocking=False))
            database = stack.enter_context(contextlib.closing(sqlite3.connect(path or "")))
            # The lock makes a write-ahead log safe on a network disk too, and it needs few syncs.
            for setting in ("locking_mode=EXCLUSIVE", "journal_mode=WAL", "synchronous=NORMAL"):
                database.execute(f"PRAGMA {setting}")
            yield Store(database)
        except filelock.Timeout:
            raise UserError(
                f"Another process is writing {output}: stop it, or write elsewhere."
            ) from None
        except sqlite3.OperationalError as error:
            raise OSError(
                errno.ENOSPC if "full" in str(error) else errno.EIO, str(error), str(path)
            ) from None
        except (sqlite3.DatabaseError, safetensors.SafetensorError) as error:
            raise UserError(f"{path} is damaged ({error}): delete it to scan afresh.") from None
