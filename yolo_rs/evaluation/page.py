"""A report: one HTML page with its pictures beside it. Users' text stays text."""

import html
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from yolo_rs import files, receipts
from yolo_rs.console import Table
from yolo_rs.datasets import summary
from yolo_rs.geometry import Array
from yolo_rs.imagery import drawing

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PAGE_FILE = "report.html"
_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; max-width: 76rem; margin: 2rem auto; padding: 0 1rem }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .2rem .8rem; border-bottom: 1px solid #ddd; text-align: right }
p { overflow-wrap: anywhere }
.text { text-align: left } img { max-width: 100% } h2 { font-size: 1.15rem; margin-top: 2rem }
"""


def require_replaceable(folder: Path, names: Iterable[str]) -> None:
    """Checks, before the work, that a report with these other files would overwrite nobody's."""
    receipts.require_replaceable(*(folder / name for name in (PAGE_FILE, *names)))


class Page:
    def __init__(self, folder: Path, title: str) -> None:
        self._folder = folder
        title = html.escape(title)
        self._parts = [
            f'<!doctype html><html lang="en"><meta charset="utf-8"><title>{title}</title>',
            f"<style>{_STYLE}</style><h1>{title}</h1>",
        ]

    def heading(self, text: str) -> None:
        self._parts.append(f"<h2>{html.escape(text)}</h2>")

    def text(self, text: str) -> None:
        self._parts.append(f"<p>{html.escape(text)}</p>")

    def details(self, summary: str, items: Iterable[str]) -> None:
        listed = "".join(f"<li>{html.escape(item)}</li>" for item in items)
        self._parts.append(
            f"<details><summary>{html.escape(summary)}</summary><ul>{listed}</ul></details>"
        )

    def table(self, table: Table) -> None:
        def row(cells: Iterable[str], tag: str) -> str:
            starts = (f"<{tag} class=text>" if i < table.left else f"<{tag}>" for i in range(99))
            parts = (f"{s}{html.escape(c)}</{tag}>" for s, c in zip(starts, cells, strict=False))
            return f"<tr>{''.join(parts)}</tr>"

        self.heading(table.title)
        body = "\n".join(row(cells, "td") for cells in table.rows)
        self._parts.append(f"<table>{row(table.header, 'th')}\n{body}</table>")

    def _image(self, title: str, name: str) -> None:
        self.heading(title)
        self._parts.append(f'<img src="{name}" alt="{html.escape(title)}">')

    def picture(self, title: str, name: str, picture: Array | None) -> None:
        if picture is None:
            receipts.withdraw(self._folder / name)  # It would be an earlier report's.
        else:
            drawing.save(self._folder / name, picture)
            self._image(title, name)

    def plot(self, title: str, name: str, figure: "Figure") -> None:
        with receipts.writing(self._folder / name) as file, warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing|Tight layout not applied")
            # Laid out once. An engine would measure every label again for each draw.
            figure.tight_layout()
            figure.set_layout_engine(None)
            figure.savefig(file, format="png", dpi=100, pil_kwargs={"compress_level": 1})
        self._image(title, name)

    def figures(self, name: str, value: object) -> None:
        """Writes what the page shows as JSON."""
        receipts.write_text(self._folder / name, files.as_json(value))

    def notes(self, notes: dict[str, Any]) -> None:
        """What was repaired in a data set, or left out of it."""
        self.heading("Repaired and left out")
        for note in notes.values():
            named = (name if n == 1 else f"{name} ({n})" for name, n in note["files"].items())
            self.details(summary.heading(note), named)
        if not notes:
            self.text("Nothing.")

    def write(self) -> None:
        receipts.write_text(self._folder / PAGE_FILE, "\n".join(self._parts) + "\n</html>\n")
