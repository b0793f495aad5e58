"""What commands show: progress on standard error, results on standard output."""

import contextlib
import functools
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

if TYPE_CHECKING:
    from rich.console import Console

T = TypeVar("T")

# Two threads at once would each restore what the other had redirected.
_redirecting = threading.RLock()


class Table(NamedTuple):
    """Rows of text, for the terminal or a report."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    left: int = 1  # This many columns are text; the rest are numbers, set to the right.


def say(message: str) -> None:
    # A file's name may hold bytes that are not UTF-8.
    print(message.encode(errors="backslashreplace").decode(), file=sys.stderr, flush=True)


def _rich_console(**options: Any) -> "Console":
    """Without markup, so that a class or file named [bold] stays text."""
    from rich.console import Console  # It would be a tenth of a short command.

    return Console(markup=False, highlight=False, emoji=False, **options)


def has_bars() -> bool:
    """Whether standard error is a terminal. A bar puts its own stream in place of sys.stderr."""
    return os.isatty(2)


@functools.cache
def for_bars() -> "Console":
    """Bars share it, so that one can stand within another. What is said meanwhile goes above."""
    return _rich_console(stderr=True, soft_wrap=True)


@contextlib.contextmanager
def without_native_logs() -> Iterator[None]:
    """Hides what C++ libraries write to standard error, which no setting of theirs stops."""
    with _redirecting:
        sys.stderr.flush()
        saved = os.dup(2)
        with open(os.devnull, "w") as null:
            os.dup2(null.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(saved, 2)
            os.close(saved)


def show(table: Table) -> None:
    import rich.table
    from rich import box

    drawn = rich.table.Table(title=table.title, title_justify="left", box=box.SIMPLE_HEAD)
    for i, name in enumerate(table.header):
        drawn.add_column(name, justify="left" if i < table.left else "right", overflow="fold")
    drawn.min_width = len(table.title)
    for row in table.rows:
        drawn.add_row(*row)
    width = None if sys.stdout.isatty() else 200
    _rich_console(width=width).print(drawn)


@contextlib.contextmanager
def bar(total: int, text: str) -> Iterator[Callable[..., None]]:
    """A progress bar, if standard error is a terminal.

    Call what it yields with the count done, and perhaps a new text.
    """
    if not has_bars():
        yield lambda *_: None
        return
    import rich.progress

    options: dict[str, Any] = {"console": for_bars(), "redirect_stdout": False}
    with rich.progress.Progress(transient=True, refresh_per_second=4, **options) as progress:
        task = progress.add_task(text, total=total)
        yield lambda done, text=text: progress.update(task, completed=done, description=text)


def track(items: Iterable[T], total: int, text: str) -> Iterator[T]:
    """Yields `items` under a `bar`."""
    with bar(total, text) as reached:
        for done, item in enumerate(items, 1):
            yield item
            reached(done)


def counted(count: int, noun: str) -> str:
    plural = "es" if noun.endswith(("s", "x")) else "s"
    return f"{count:,} {noun}{plural * (count != 1)}"


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    if seconds < 100 * 60:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h" if seconds < 36 * 3600 else f"{seconds / 86400:.1f} days"


def percent(share: float | None) -> str:
    return "–" if share is None else f"{100 * share:.1f}"
