"""An index of a data set's files, which pairs labels with images."""

import collections
import os
import re
import unicodedata
from collections.abc import Iterable

from yolo_rs.config import DataConfig
from yolo_rs.datasets.record import Notes
from yolo_rs.errors import UserError
from yolo_rs.imagery.photos import is_image
from yolo_rs.runs import RUN_FILE

MAX_FILES = 5_000_000
_REPORTS = {"metrics.json", "summary.json", "anchors.json"}
SPLIT_NAMES = {
    "train": "train", "training": "train", "trainval": "trainval", "test": "test",
    "val": "val", "valid": "val", "validation": "val", "testing": "test",
}  # fmt: skip


def stem(path: str) -> str:
    """A file's name without its extension, in the form in which names are compared."""
    name = path.rpartition(os.sep)[2]
    return _plain(name.rpartition(".")[0] or name)


def _plain(name: str) -> str:
    # macOS stores accents apart from their letters, and Windows ignores case.
    return unicodedata.normalize("NFC", name).casefold()


def split_in(name: str) -> str | None:
    """The split that a file or folder is named for, as in train2017 or JPEGImages-test."""
    words = re.findall(r"[a-z]+", name.lower())
    found = {SPLIT_NAMES[word] for word in words if word in SPLIT_NAMES}
    is_a_place = {"station", "yard", "site"} & {*words}
    return found.pop() if len(found) == 1 and not is_a_place else None


def is_background(image: str) -> bool:
    """Whether an image's folder says that it holds no objects."""
    folder = os.path.basename(os.path.dirname(image)).lower()
    return bool(re.match(r"(neg|negatives?|backgrounds?)(\b|_)", folder))


class Folder:
    """The files under a data set's root. `index` is the one that the user named, if any."""

    def __init__(self, path: str, config: DataConfig | None = None) -> None:
        self.config = config or DataConfig()
        path = os.path.abspath(path)
        self.index = path if os.path.isfile(path) else None
        self.root = os.path.dirname(path) if self.index else path
        if self.index and os.path.basename(self.root).lower() in ("annotations", "labels"):
            self.root = os.path.dirname(self.root)  # The images lie beside that folder.
        self.notes = Notes()
        self.images: list[str] = []
        self._others: dict[str, list[str]] = collections.defaultdict(list)
        self._by_stem: dict[str, list[str]] = collections.defaultdict(list)
        self._seen: set[str] = set()
        self._count = 0
        self.add(self.root)

    def add(self, top: str) -> None:
        """Takes in a folder's files, less hidden ones and those of our own runs and reports."""
        if os.path.realpath(top) in self._seen:
            return
        for parent, folders, names in os.walk(top, followlinks=True):
            real = os.path.realpath(parent)
            ours = RUN_FILE in names or "report.html" in names and not _REPORTS.isdisjoint(names)
            if real in self._seen or (ours and parent != top):
                folders.clear()
                continue
            self._seen.add(real)
            self._count += len(names)
            if self._count > MAX_FILES:
                raise UserError(f"{top} holds over {MAX_FILES:,} files: name the data set itself.")
            folders[:] = sorted(f for f in folders if not f.startswith((".", "__MACOSX")))
            parent = os.path.join(parent, "")
            for name in sorted(names):
                if is_image(name):
                    self.images.append(parent + name)
                    self._by_stem[stem(name)].append(parent + name)
                elif not name.startswith((".", "~$")):
                    self._others[name.rpartition(".")[2].lower()].append(parent + name)

    def files(self, *extensions: str) -> list[str]:
        """The files with these extensions; only the index file, if it has one of them."""
        if self.index and self.index.rpartition(".")[2].lower() in extensions:
            return [self.index]
        return self.all_files(*extensions)

    def all_files(self, *extensions: str) -> list[str]:
        return [path for extension in extensions for path in self._others[extension]]

    def name(self, path: str) -> str:
        """A file's path within the data set."""
        inside = path.startswith(self.root + os.sep)
        within = path[len(self.root) + 1 :] if inside else os.path.relpath(path, self.root)
        return within.replace(os.sep, "/")

    def split_of(self, path: str) -> str | None:
        """The split that the nearest folder above a file is named for."""
        return next(filter(None, map(split_in, self.name(path).split("/")[-2::-1])), None)

    def _nearness(self, image: str, file: str) -> tuple[int, bool, bool, bool]:
        ours, theirs = self.name(image).split("/")[:-1], self.name(file).split("/")[:-1]
        exact = os.path.basename(image).startswith(os.path.basename(file).rpartition(".")[0])
        pictures = any("image" in part.lower() for part in ours)
        return len({*ours} & {*theirs}), ours == theirs, pictures, exact

    def _only_best(self, ranks: dict[str, tuple[object, ...]], what: str) -> str:
        first, *rest = sorted(ranks, key=ranks.__getitem__, reverse=True)
        if rest and ranks[first] == ranks[rest[0]]:
            raise UserError(f"{what} fits both {first} and {rest[0]}: remove or rename one.")
        return first

    def has_image(self, label_file: str) -> bool:
        return stem(label_file) in self._by_stem

    def pair(self, label_files: Iterable[str]) -> dict[str, str | None]:
        """Each label file's image: the one of the same name in the most similar folder."""
        pairs: dict[str, str | None] = dict.fromkeys(label_files)
        claims = collections.defaultdict(list)
        for file in pairs:
            if not (images := self._by_stem.get(stem(file))):
                continue
            split = self.split_of(file) if len(images) > 1 else None
            images = [
                image
                for image in images
                if not is_background(image) or os.path.dirname(image) == os.path.dirname(file)
                if not split or split in (self.split_of(image) or split)
            ]
            if len(images) > 1:
                images = [self._only_best({i: self._nearness(i, file) for i in images}, file)]
            if images:
                claims[images[0]].append(file)
        for image, files in claims.items():
            if len(files) > 1:
                files = [self._only_best({f: self._nearness(image, f) for f in files}, image)]
            pairs[files[0]] = image
        return pairs

    def find_image(self, written: str, file: str) -> str | None:
        """The image that `file` means, perhaps by another machine's path or without extension."""
        written = written.replace("\\", "/")
        beside = os.path.normpath(os.path.join(os.path.dirname(file), written))
        if is_image(beside) and os.path.isfile(beside):
            return beside
        parts = _plain(written).split("/")[::-1]
        images = self._by_stem.get(stem(parts[0]) if is_image(parts[0]) else parts[0], [])
        if len(images) < 2:
            return next(iter(images), None)
        split = split_in(stem(file))

        def rank(image: str) -> tuple[object, ...]:
            ours = _plain(image).split(os.sep)[::-1]
            tail = len(os.path.commonprefix([ours[1:], parts[1:]]))
            same_split = bool(split) and self.split_of(image) == split
            nearness = self._nearness(image, file)
            return tail, ours[0] == parts[0], same_split, not is_background(image), nearness

        return self._only_best({image: rank(image) for image in images}, f"{written} in {file}")
