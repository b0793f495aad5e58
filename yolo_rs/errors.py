"""The exceptions for mistakes that a user can put right."""

import difflib
from collections.abc import Iterable

from yolo_rs import addresses


class UserError(ValueError):
    """Its message is one line that names the cause and the remedy. Commands exit with status 2."""


class BadFile(UserError):
    """One input cannot be used. A batch names it and goes on with the others."""

    def __init__(self, path: object, reason: str) -> None:
        if addresses.is_address(path):
            path, reason = addresses.public(str(path)), addresses.without_secrets(reason)
        super().__init__(str(path), reason)  # Pickling makes an exception again from these.
        self.reason = reason

    def __str__(self) -> str:
        return f"{self.args[0]} cannot be read: {self.reason}."


def suggest(word: str, known: Iterable[str], prefix: str = "") -> str:
    """A "Did you mean ...?" sentence with a leading space, or nothing if no known word is near."""
    close = difflib.get_close_matches(word, list(known), n=1)
    return f" Did you mean {prefix}{close[0]}?" if close else ""
