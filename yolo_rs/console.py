"""What commands show: progress on standard error, results on standard output."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

import rich.progress
import rich.table
from rich import box
from rich.console import Console

T = TypeVar("T")

# Without markup, a class or file named [bold] stays text.
progress_console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


class Table(NamedTuple):
    """Rows of text, for the terminal or a report."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    left: int = 1  # This many columns are text; the rest are numbers, set to the right.


def say(message: str) -> None:
    progress_console.print(message)


def show(table: Table) -> None:
    drawn = rich.table.Table(title=table.title, title_justify="left", box=box.SIMPLE_HEAD)
    for i, name in enumerate(table.header):
        drawn.add_column(name, justify="left" if i < table.left else "right", overflow="fold")
    drawn.min_width = len(table.title)
    for row in table.rows:
        drawn.add_row(*row)
    width = None if sys.stdout.isatty() else 200
    Console(markup=False, highlight=False, emoji=False, width=width).print(drawn)


def track(items: Iterable[T], total: int, text: str) -> Iterator[T]:
    """Yields `items`, with a progress bar if standard error is a terminal."""
    if progress_console.is_terminal:
        items = rich.progress.track(items, text, total, console=progress_console, transient=True)
    yield from items


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    if seconds < 100 * 60:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h" if seconds < 36 * 3600 else f"{seconds / 86400:.1f} days"


def percent(share: float | None) -> str:
    return "–" if share is None else f"{100 * share:.1f}"
