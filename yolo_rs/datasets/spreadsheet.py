"""Reads a table of boxes from CSV, as programs and spreadsheets save it."""

import csv
import io
import itertools
import re
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from yolo_rs import receipts
from yolo_rs.datasets import text
from yolo_rs.datasets.record import DIFFICULT, NORMAL, ONE_CLASS, Label
from yolo_rs.errors import UserError

# Each column's names, best first, in lower case without punctuation. A bare x and y are only
# ever a point: in a box, they are as often its centre as its corner.
COLUMNS = {
    "image": "image imagepath imagename imagefile filename filepath file path img imageid",
    "label": "label labelname classname class categoryname category name classid labels",
    "xmin": "xmin x1 left minx bboxx",
    "ymin": "ymin y1 top miny bboxy",
    "xmax": "xmax x2 right maxx",
    "ymax": "ymax y2 bottom maxy",
    "width": "bboxwidth width w",
    "height": "bboxheight height h",
    "x": "x pointx lon long lng longitude easting",
    "y": "y pointy lat latitude northing",
    "score": "score confidence conf",
    "split": "split subset set",
    "difficult": "difficult",
    "angle": "angle rotation theta",
    "wkt": "polygonwktpix wktpix pixelwkt wkt polygonwkt geometry geom thegeom polygonwktgeo",
}
# The four corners of an oriented box.
_CORNERS = [f"{axis}{number}" for number in range(1, 5) for axis in "xy"]
_BOX = ("xmin", "ymin", "xmax", "ymax", "width", "height", "x", "y")
_KNOWN_NAMES = {"", *" ".join(COLUMNS.values()).split(), *_CORNERS}
MAX_TITLE_ROWS = 30
csv.field_size_limit(2**24)  # A polygon may have many thousand points.
_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_GROUPED = re.compile(r"-?[1-9]\d{0,2}[.,]\d{3}")


class Row(NamedTuple):
    line: int
    cells: dict[str, str]  # By the keys of COLUMNS, and beside a `wkt` by their headings too.
    labels: list[Label]  # One for each part of a shape. None in a row that only names an image.
    score: float | None


def as_text(cell: str) -> str:
    """Keeps a spreadsheet from running a cell as a formula. `read_rows` undoes it."""
    return "'" + cell if _FORMULA.match(cell) else cell


def write(path: Path, rows: Iterable[Iterable[object]]) -> None:
    content = io.StringIO()
    cells = ([as_text(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
    csv.writer(content, lineterminator="\n").writerows(cells)
    receipts.write_text(path, content.getvalue())


def _plain(cell: str) -> str:
    return re.sub(r"\(.*\)|[\W_]", "", cell.lower())


def _columns(header: list[str]) -> dict[str, int] | None:
    names = [_plain(cell) for cell in header]
    found = {}
    for column, aliases in COLUMNS.items():
        if name := next((alias for alias in aliases.split() if alias in names), None):
            found[column] = names.index(name)
    others = {column: index for column, index in found.items() if column not in _BOX}
    if {*_CORNERS} <= {*names}:
        found = others | {column: names.index(column) for column in _CORNERS}
    elif found.keys() >= {"xmin", "ymin", "xmax", "ymax"}:  # Width and height are the image's.
        found = {k: v for k, v in found.items() if k not in ("width", "height")}
    elif not found.keys() >= {"xmin", "ymin", "width", "height"}:
        is_point = found.keys() >= {"x", "y"} and not found.keys() >= {"width", "height"}
        if is_point and "wkt" not in found and not found.keys() & {"xmax", "ymax"}:
            return others | {axis: found[axis] for axis in "xy"}
        return others if "wkt" in found else None
    # Beside a box in pixels, these may be in any coordinates.
    found = {column: index for column, index in found.items() if column not in ("wkt", "x", "y")}
    return found if "image" in found else None


def has_shapes(columns: dict[str, int]) -> bool:
    """Whether a table holds well-known text or points, which may be on the ground."""
    return "wkt" in columns or "x" in columns


def find_header(content: str) -> tuple[str, int, list[str], dict[str, int]] | None:
    """The delimiter, the header's line number and cells, and where each column is."""
    for number, line in enumerate(itertools.islice(io.StringIO(content), MAX_TITLE_ROWS), 1):
        for delimiter in ",;\t|":
            header = next(csv.reader([line[:10_000]], delimiter=delimiter), [])
            if columns := _columns(header):
                return delimiter, number, header, columns
    return None


def _decimal_mark(values: Iterable[str], delimiter: str) -> str | None:
    """The mark that the file's unambiguous numbers use."""
    for value in values:
        if (marks := re.findall("[.,]", value)) and not _GROUPED.fullmatch(value):
            return marks[-1]
    return "." if delimiter == "," else None


def _number(value: str, mark: str | None) -> float:
    if _GROUPED.fullmatch(value) and mark is None:
        raise text.BadLine(f"{value} may be thousands or a decimal: save it without grouping")
    plain = re.sub(r"(?<=\d)[ \xa0\u202f'’](?=\d{3})", "", value)
    if mark:
        other = "," if mark == "." else "."
        plain = re.sub(rf"(?<=\d)[{other}](?=\d{{3}}\b)", "", plain)
    return text.numbers([plain.replace(",", ".")])[0]


def shape_in(cell: str) -> Any:
    """A cell of well-known text as a Shapely geometry."""
    import shapely

    try:
        with warnings.catch_warnings(action="ignore"):
            shape = shapely.from_wkt(cell.rpartition(";")[2] or "POLYGON EMPTY", on_invalid="fix")
    except (shapely.errors.GEOSException, NotImplementedError):
        shape = None
    if shape is None or not np.isfinite(shapely.get_coordinates(shape)).all():
        raise text.BadLine(f"expected WKT such as POLYGON ((...)), found {cell[:60]!r}")
    return shape


def labels_of(shape: Any, name: str, kind: int = NORMAL) -> list[Label]:
    """One for each part of a Shapely geometry."""
    if hasattr(shape, "geoms"):
        return [label for part in shape.geoms for label in labels_of(part, name, kind)]
    points = np.array(getattr(shape, "exterior", shape).coords)
    return (
        [Label.around(name, points[: -1 if shape.area else None, :2], kind)] if len(points) else []
    )


def _row(line: int, cells: dict[str, str], numeric: list[str], mark: str | None) -> Row:
    if cells.get("image") == "":
        raise text.BadLine("the image's name is empty")
    name, kind = (
        cells.get("label", ONE_CLASS),
        DIFFICULT if text.is_true(cells.get("difficult")) else NORMAL,
    )
    score = _number(cells["score"], mark) if cells.get("score") else None
    if "wkt" in cells:
        return Row(line, cells, labels_of(shape_in(cells["wkt"]), name, kind), score)
    if not any(cells[column] for column in numeric):
        return Row(line, cells, [], None)
    if empty := [column for column in numeric if not cells[column]]:
        raise text.BadLine(f"{empty[0]} is empty")
    values = {column: _number(cells[column], mark) for column in numeric}
    if "x" in values:
        point = values["x"], values["y"]
        cells["wkt"] = "POINT ({!r} {!r})".format(*point)
        return Row(line, cells, [Label.around(name, point, kind)], score)
    if "x4" in values:
        return Row(line, cells, [Label.around(name, [values[c] for c in _CORNERS], kind)], score)
    if cells.get("angle") and _number(cells["angle"], mark):
        raise text.BadLine(
            "its box has a rotation, whose unit and centre are not known: give the four corners as "
            "x1, y1 to x4, y4, or remove that column if the box already encloses the object"
        )
    x, y = values["xmin"], values["ymin"]
    if "width" in values:
        values |= {"xmax": x + values["width"], "ymax": y + values["height"]}
    return Row(line, cells, [Label(name, x, y, values["xmax"], values["ymax"], kind)], score)


def read_rows(path: str) -> list[Row]:
    content = text.read_text(path)
    if not (found := find_header(content)):
        raise UserError(
            f"{path} has no header that names the columns image, label, xmin, ymin, xmax and ymax, "
            "or x and y, or a column WKT: add or correct it."
        )
    delimiter, start, header, columns = found
    others = [cell.strip() for cell in header if _plain(cell) not in _KNOWN_NAMES]
    may_be_features = has_shapes(columns)
    if "label" not in columns and not may_be_features and others:
        raise UserError(
            f"{path} has no label column: if {others[0]} holds the class, name it label; if there "
            "is one class, add that column."
        )
    body = itertools.islice(io.StringIO(content), start, None)
    reader = csv.reader(body, delimiter=delimiter, skipinitialspace=True)
    numeric = [c for c in columns if c in (*_BOX, *_CORNERS)]
    table, line = {}, start
    # A table of shapes may be map features, whose other fields count too.
    named = {cell.strip(): i for i, cell in enumerate(header) if may_be_features} | columns
    try:
        for values in reader:
            line = start + reader.line_num
            values = [value.strip() for value in values]
            if any(values[len(header) :]):
                raise text.BadLine("more cells than the header: quote any that hold the delimiter")
            if any(values) and values != [cell.strip() for cell in header]:
                values += [""] * len(header)
                table[line] = {k: re.sub("^'(?='*[=+@-])", "", values[i]) for k, i in named.items()}
        written = (cells.get(c, "") for cells in table.values() for c in (*numeric, "score"))
        mark = _decimal_mark(written, delimiter)
        rows = []
        for line, cells in table.items():
            rows.append(_row(line, cells, numeric, mark))
    except (text.BadLine, csv.Error) as error:
        raise UserError(f"{path}, line {line}: {error}.") from None
    return rows
