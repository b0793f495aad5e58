"""Lists the user's files under a folder, for data sets and for `detect` alike."""

import os
from collections.abc import Callable, Iterator

from yolo_rs import receipts, runs
from yolo_rs.errors import UserError

MAX_FILES = 5_000_000
# Why a file or folder was passed over.
OWN_OUTPUT, UNLISTABLE, UNSUPPORTED = "own_output", "unlistable", "unsupported"
# Images that users would expect to be read. Other unknown files are simply not images.
_UNSUPPORTED = (
    ".gif", ".heic", ".heif", ".avif", ".jxl", ".dng", ".cr2", ".nef", ".arw", ".ecw", ".sid",
    ".nc", ".hdf", ".bil", ".bsq",
)  # fmt: skip


def walk(
    top: str, passed_over: Callable[[str, str], None], seen: set[str] | None = None
) -> Iterator[str]:
    """Each file's path, in order, through links too, without hidden files.

    `passed_over` gets the reason and the path of whatever else is left out: our own results and
    runs, folders that may not be read, and images in formats that we do not read. `seen` holds the
    real paths of the folders that have been listed.
    """
    seen, count = set() if seen is None else seen, 0

    def unlistable(error: OSError) -> None:
        passed_over(UNLISTABLE, error.filename)

    for parent, folders, names in os.walk(top, onerror=unlistable, followlinks=True):
        if (real := os.path.realpath(parent)) in seen:
            folders.clear()
            continue
        seen.add(real)
        if (count := count + len(names)) > MAX_FILES:
            raise UserError(f"{top} holds over {MAX_FILES:,} files: name a folder within it.")
        has_receipts, ours = receipts.FOLDER in folders, set[str]()
        if runs.RUN_FILE in names and runs.is_run(parent):
            ours = runs.Run(parent).own_names()
            passed_over(OWN_OUTPUT, os.path.join(parent, runs.RUN_FILE))
        folders[:] = sorted(f for f in {*folders} - ours if not f.startswith((".", "__MACOSX")))
        parent = os.path.join(parent, "")
        for name in sorted(names):
            if name in ours or name.startswith((".", "~$")):
                continue
            if has_receipts and receipts.is_untouched(parent + name):
                passed_over(OWN_OUTPUT, parent + name)
            elif name.lower().endswith(_UNSUPPORTED):
                passed_over(UNSUPPORTED, parent + name)
            else:
                yield parent + name
