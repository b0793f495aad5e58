"""Gives GDAL a name that it takes literally."""

import functools
import os
import re
import tempfile

# Its Python wrappers read these as parts of an address, and pass on only UTF-8.
_AWKWARD = re.compile(r"[!;?\t\r\n\udc80-\udcff]")


@functools.lru_cache(4096)
def _alias(path: str) -> str:
    folder, name = os.path.split(path)
    links = tempfile.mkdtemp(dir=_links().name)
    if not _AWKWARD.search(name):
        os.symlink(folder, os.path.join(links, "folder"))
        return os.path.join(links, "folder", name)
    # A shapefile's parts and a world file have the same name with another ending.
    stem, ending = os.path.splitext(name)
    for other in os.listdir(folder):
        if other.startswith(stem + "."):
            os.symlink(os.path.join(folder, other), os.path.join(links, "a" + other[len(stem) :]))
    return os.path.join(links, "a" + ending)


@functools.cache
def _links() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="yolo_rs-")


def plain(path: str) -> str:
    """The absolute path of a local file, or if need be that of a temporary link to it."""
    path = os.path.abspath(path)
    return _alias(path) if _AWKWARD.search(path) else path
