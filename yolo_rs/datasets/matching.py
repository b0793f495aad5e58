"""Decides which image a label means.

A label names its image by a file name, often with another machine's folders or with none. Among
the images of that name, the one in the most similar folders is taken. None is taken if the folders
contradict each other, as flight1/ and flight2/ do.
"""

import collections
import functools
import os
import re
import unicodedata
from collections.abc import Callable, Container, Iterable
from typing import NamedTuple

from yolo_rs.errors import UserError
from yolo_rs.imagery.photos import is_image

SPLIT_NAMES = {
    "train": "train", "training": "train", "trainval": "trainval", "test": "test",
    "val": "val", "valid": "val", "validation": "val", "testing": "test",
}  # fmt: skip
# These words say what kind of file a folder holds, and not which place or day.
_KIND_WORDS = re.compile(
    r"(jpe?g|png)?images?|imgs?|pictures?|photos?|labels?|labeltxt|annotations?|ground.?truth"
    r"|\w+ bounding boxes|xmls?|txts?|jsons?"
)
# With more images of one name than this, only those that share a folder are compared.
_FEW = 8


def plain(name: str) -> str:
    # macOS stores accents apart from their letters, and Windows ignores case.
    return unicodedata.normalize("NFC", name).casefold()


def stem(path: str) -> str:
    """A file's name without its extension, in the form in which names are compared."""
    name = path.rpartition("/")[2].rpartition(os.sep)[2]
    return plain(name.rpartition(".")[0] or name)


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


class _Folders(NamedTuple):
    names: tuple[str, ...]  # The innermost first.
    places: frozenset[str]  # Those names without `_KIND_WORDS`.
    split: str | None


@functools.lru_cache(2**16)
def _parse(folder: str) -> _Folders:
    names = tuple(name for name in plain(folder).split("/")[::-1] if name not in ("", ".", ".."))
    words = (re.findall(r"[^\W_]+", name) for name in (_KIND_WORDS.sub(" ", n) for n in names))
    places = {" ".join(SPLIT_NAMES.get(word, word) for word in each) for each in words}
    return _Folders(names, frozenset(places - {""}), next(filter(None, map(split_in, names)), None))


def _folders_of(path: str) -> _Folders:
    return _parse(path.rpartition("/")[0])


class Reference(NamedTuple):
    """How a label speaks of its image. Paths are within the data set, with forward slashes."""

    file: str  # The label file.
    written: str = ""  # What it calls the image. Empty if only its own name says so.
    found: str = ""  # The image, if `written` leads straight to one.

    @property
    def folders(self) -> _Folders:
        written = _folders_of(self.written)
        return written if written.places else _folders_of(self.file)

    def __str__(self) -> str:
        return f"{self.written} in {self.file}" if self.written else self.file


def _similarity(reference: Reference, image: str) -> tuple[object, ...]:
    ours, written, file = map(_folders_of, (image, reference.written, reference.file))
    name, places = image.rpartition("/")[2], written.places | file.places
    if reference.written:
        exact = plain(name) == plain(reference.written.rpartition("/")[2])
        split = split_in(stem(reference.file)) or file.split
    else:
        exact = name.startswith(reference.file.rpartition("/")[2].rpartition(".")[0])
        split = file.split
    return (
        reference.found == image,
        len(os.path.commonprefix([ours.names, written.names])),
        exact and bool(reference.written),
        bool(split) and split == ours.split,
        not is_background(image),
        len(ours.places & places),
        -len(ours.places ^ places),
        ours.names == file.names,
        len({*ours.names} & {*file.names}),
        any("image" in folder for folder in ours.names),
        exact,
    )


def _contradict(ours: _Folders, theirs: _Folders, telling: set[str]) -> bool:
    """Whether each lies in a place that the other does not, and those places tell images apart."""
    if not (ours.places - theirs.places and theirs.places - ours.places):
        return False
    if telling & (ours.places ^ theirs.places):
        return True
    series = [
        {re.sub(r"\d+", "#", name) for name in {*a.names} - {*b.names}}
        for a, b in ((ours, theirs), (theirs, ours))
    ]
    return bool(series[0] & series[1])


def _only_best(ranks: dict[str, tuple[object, ...]], what: object) -> str:
    first, *rest = sorted(ranks, key=ranks.__getitem__, reverse=True)
    if rest and ranks[first] == ranks[rest[0]]:
        raise UserError(f"{what} fits both {first} and {rest[0]}: name the folder, or rename one.")
    return first


class ImageIndex:
    """Images by name. Finding one takes no longer where thousands have the same name."""

    def __init__(self, key: Callable[[str], str] = str) -> None:
        """`key` maps the names without extension that are to count as equal to one."""
        self._key = key
        self._by_name: dict[str, list[str]] = collections.defaultdict(list)
        self._by_place: dict[tuple[str, str], list[str]] = collections.defaultdict(list)

    def add(self, image: str) -> None:
        name = self._key(stem(image))
        self._by_name[name].append(image)
        for place in _folders_of(image).places:
            self._by_place[name, place].append(image)

    def __contains__(self, label_file: str) -> bool:
        return self._key(stem(label_file)) in self._by_name

    def _candidates(self, reference: Reference) -> list[str]:
        if reference.found:
            return [reference.found]
        last = reference.written.rpartition("/")[2]
        has_extension = not last or is_image(last) or last.endswith(".xml")
        name = self._key(stem(last or reference.file) if has_extension else plain(last))
        images = self._by_name.get(name, [])
        if len(images) > _FEW:
            sharing = (self._by_place.get((name, place)) for place in reference.folders.places)
            images = min(filter(None, sharing), key=len, default=images)
        if reference.written:
            return images
        beside = _folders_of(reference.file)
        return [i for i in images if not is_background(i) or _folders_of(i) == beside]

    def match(
        self,
        references: Iterable[Reference],
        narrow: Callable[[list[str]], list[str]] = list,
        preferred: Container[str] = (),
    ) -> dict[Reference, str | None]:
        """The image of each reference. Where several are left, `narrow` may drop some."""
        candidates = {reference: self._candidates(reference) for reference in references}
        # A folder tells images apart if some label and its image agree on it.
        telling = {
            place
            for reference, images in candidates.items()
            for image in images
            for place in reference.folders.places & _folders_of(image).places
        }
        claims = collections.defaultdict(list)
        for reference, images in candidates.items():
            if not reference.found:
                ours = reference.folders
                images = [i for i in images if not _contradict(ours, _folders_of(i), telling)]
            if len(images) > 1:
                ranks = {i: (*_similarity(reference, i), i in preferred) for i in narrow(images)}
                if preferred:  # Folders come first, and the rest of the ranking is for labels.
                    ranks = {i: (*rank[:3], rank[-1]) for i, rank in ranks.items()}
                images = [_only_best(ranks, reference)]
            if images:
                claims[images[0]].append(reference)
        matches: dict[Reference, str | None] = dict.fromkeys(candidates)
        for image, rivals in claims.items():
            matches |= dict.fromkeys(_rightful(image, rivals) if rivals[1:] else rivals, image)
        return matches


def _rightful(image: str, rivals: list[Reference]) -> list[Reference]:
    """Of references that lead to one image: all if they spell one name, or else the best."""
    places = {_folders_of(rival.written).places for rival in rivals} - {frozenset()}
    endings = {plain(r.written.rpartition(".")[2]) for r in rivals if is_image(r.written)}
    nested = all(min(places, key=len) <= each for each in places)
    if all(rival.written for rival in rivals) and nested and len(endings) < 2:
        return rivals
    by_text = {str(rival): rival for rival in rivals}
    return [by_text[_only_best({k: _similarity(r, image) for k, r in by_text.items()}, image)]]
