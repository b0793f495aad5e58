"""The exception for mistakes that a user can put right."""

import difflib
from collections.abc import Iterable


class UserError(ValueError):
    """Its message is one line that names the cause and the remedy. Commands exit with status 2."""


def suggest(word: str, known: Iterable[str], prefix: str = "") -> str:
    """A "Did you mean ...?" sentence with a leading space, or nothing if no known word is near."""
    close = difflib.get_close_matches(word, list(known), n=1)
    return f" Did you mean {prefix}{close[0]}?" if close else ""
