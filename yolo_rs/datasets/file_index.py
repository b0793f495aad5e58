"""An index of a data set's files."""

import collections
import contextlib
import os
from collections.abc import Iterable, Iterator

from yolo_rs.config import DataConfig
from yolo_rs.datasets import roles
from yolo_rs.datasets.matching import ImageIndex, Reference, split_in, stem
from yolo_rs.datasets.record import Notes
from yolo_rs.errors import UserError
from yolo_rs.imagery import discovery
from yolo_rs.imagery.photos import is_image

# An error lists this many bad label files, and counts the rest.
MAX_LISTED = 100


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
        self._index, self._seen, self._errors = ImageIndex(), set[str](), list[str]()
        self.add(self.root)

    def add(self, top: str) -> None:
        """Takes in a folder's files."""

        def passed_over(reason: str, path: str) -> None:
            if path != self.index:
                self.notes.add(reason, self.name(path))

        for path in discovery.walk(top, passed_over, self._seen) if os.path.isdir(top) else ():
            if is_image(path):
                self.images.append(path)
                self._index.add(self.name(path))
            else:
                self._others[path.rpartition(".")[2].lower()].append(path)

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

    def path(self, name: str) -> str:
        return os.path.normpath(os.path.join(self.root, name))

    def split_of(self, path: str) -> str | None:
        """The split that the nearest folder above a file is named for."""
        return next(filter(None, map(split_in, self.name(path).split("/")[-2::-1])), None)

    def has_image(self, label_file: str) -> bool:
        return label_file in self._index

    def _match(self, references: dict[str, Reference]) -> dict[str, str | None]:
        matches = self._index.match(
            references.values(), lambda names: roles.imagery_among(names, self.path, False)
        )
        names = {key: matches[reference] for key, reference in references.items()}
        return {key: name and self.path(name) for key, name in names.items()}

    def pair(self, label_files: Iterable[str]) -> dict[str, str | None]:
        """Each label file's image, which has the same name."""
        return self._match({file: Reference(self.name(file)) for file in label_files})

    def find_images(self, names: Iterable[str], file: str) -> dict[str, str | None]:
        """The images that `file` means, perhaps by another machine's paths or without extension."""
        references, home, own = {}, os.path.dirname(file), self.name(file)
        for name in dict.fromkeys(names):
            written = name.replace("\\", "/")
            beside = os.path.normpath(os.path.join(home, written))
            is_there = is_image(beside) and os.path.isfile(beside)
            references[name] = Reference(own, written, self.name(beside) if is_there else "")
        return self._match(references)

    def without_copies(self, label_files: list[str], mark: str) -> list[str]:
        """Leaves out second versions of label files, which lie in folders with this mark."""
        copies = {file for file in label_files if mark in file[len(self.root) : file.rfind(os.sep)]}
        firsts = {stem(file) for file in label_files if file not in copies} if copies else set()
        return [file for file in label_files if file not in copies or stem(file) not in firsts]

    @contextlib.contextmanager
    def reading(self) -> Iterator[None]:
        """Puts off the error of one label file, so that `raise_errors` names all at once."""
        try:
            yield
        except UserError as error:
            self._errors.append(str(error))
        except OSError as error:
            self._errors.append(f"{error.filename} cannot be read: {error.strerror}.")

    def raise_errors(self) -> None:
        errors, self._errors = self._errors, []
        if errors:
            count = f"{len(errors):,} label files need correcting. " * (len(errors) > 1)
            more = " And more." * (len(errors) > MAX_LISTED)
            raise UserError(count + " ".join(errors[:MAX_LISTED]) + more)
