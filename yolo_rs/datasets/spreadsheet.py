"""Reads a table of boxes from CSV, as programs and spreadsheets save it."""

import csv
import io
import itertools
import re
from collections.abc import Iterable
from typing import NamedTuple

from yolo_rs.datasets import text
from yolo_rs.errors import UserError

# Each column's names, best first, in lower case without punctuation. A bare x and y are left
# out: they are as often a centre as a corner.
COLUMNS = {
    "image": "image imagepath imagename imagefile filename filepath file path img imageid",
    "label": "label labelname classname class categoryname category name classid labels",
    "xmin": "xmin x1 left minx bboxx",
    "ymin": "ymin y1 top miny bboxy",
    "xmax": "xmax x2 right maxx",
    "ymax": "ymax y2 bottom maxy",
    "width": "bboxwidth width w",
    "height": "bboxheight height h",
    "score": "score confidence conf",
    "split": "split subset set",
    "difficult": "difficult",
}
_KNOWN_NAMES = {"", *" ".join(COLUMNS.values()).split()}
MAX_TITLE_ROWS = 30
_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_GROUPED = re.compile(r"-?[1-9]\d{0,2}[.,]\d{3}")


class Row(NamedTuple):
    line: int
    cells: dict[str, str]  # By the keys of COLUMNS.
    box: tuple[float, float, float, float] | None  # None in a row that only names an image.
    score: float | None


def as_text(cell: str) -> str:
    """Keeps a spreadsheet from running a cell as a formula. `read_rows` undoes it."""
    return "'" + cell if _FORMULA.match(cell) else cell


def _plain(cell: str) -> str:
    return re.sub(r"\(.*\)|[\W_]", "", cell.lower())


def _columns(header: list[str]) -> dict[str, int] | None:
    names = [_plain(cell) for cell in header]
    found = {}
    for column, aliases in COLUMNS.items():
        if name := next((alias for alias in aliases.split() if alias in names), None):
            found[column] = names.index(name)
    if found.keys() >= {"xmax", "ymax"}:  # Then width and height are the image's.
        found = {k: v for k, v in found.items() if k not in ("width", "height")}
    elif not found.keys() >= {"width", "height"}:
        return None
    return found if found.keys() >= {"image", "xmin", "ymin"} else None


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


def _row(line: int, cells: dict[str, str], numeric: list[str], mark: str | None) -> Row:
    if not cells["image"]:
        raise text.BadLine("the image's name is empty")
    if not any(cells[column] for column in numeric):
        return Row(line, cells, None, None)
    if empty := [column for column in [*numeric, "label"] if cells.get(column) == ""]:
        raise text.BadLine(f"{empty[0]} is empty")
    values = {column: _number(cells[column], mark) for column in numeric}
    x, y = values["xmin"], values["ymin"]
    if "width" in values:
        values |= {"xmax": x + values["width"], "ymax": y + values["height"]}
    return Row(line, cells, (x, y, values["xmax"], values["ymax"]), values.get("score"))


def read_rows(path: str) -> list[Row]:
    content = text.read_text(path)
    if not (found := find_header(content)):
        raise UserError(
            f"{path} has no header that names the columns image, label, xmin, ymin, xmax and ymax: "
            "add or correct it."
        )
    delimiter, start, header, columns = found
    others = [cell.strip() for cell in header if _plain(cell) not in _KNOWN_NAMES]
    if "label" not in columns and others:
        raise UserError(
            f"{path} has no label column: if {others[0]} holds the class, name it label; if there "
            "is one class, add that column."
        )
    body = itertools.islice(io.StringIO(content), start, None)
    reader = csv.reader(body, delimiter=delimiter, skipinitialspace=True)
    numeric = [c for c in columns if c not in ("image", "label", "split", "difficult")]
    table, line = {}, start
    try:
        for values in reader:
            line = start + reader.line_num
            values = [value.strip() for value in values]
            if any(values[len(header) :]):
                raise text.BadLine("more cells than the header: quote any that hold the delimiter")
            if any(values) and values != [cell.strip() for cell in header]:
                values += [""] * len(header)
                table[line] = {
                    k: re.sub("^'(?='*[=+@-])", "", values[i]) for k, i in columns.items()
                }
        mark = _decimal_mark((cells[c] for cells in table.values() for c in numeric), delimiter)
        rows = []
        for line, cells in table.items():
            rows.append(_row(line, cells, numeric, mark))
    except (text.BadLine, csv.Error) as error:
        raise UserError(f"{path}, line {line}: {error}.") from None
    return rows
