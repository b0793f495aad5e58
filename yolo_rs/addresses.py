"""Scenes on a server or in a bucket. An address may hold a token, which must not be shown."""

import re

_START = r"(?i)(https?|s3|gs)://"


def is_address(name: object) -> bool:
    return isinstance(name, str) and bool(re.match(_START, name))


def without_secrets(text: str) -> str:
    """A message without the passwords and queries of the addresses, or parts of them, in it."""
    return re.sub(r"(?<=://)[^/\s]*@|\?[^\s'\"]+", "", text)


def public(name: str) -> str:
    """What to call a file or an address in results and messages."""
    return without_secrets(name.partition("?")[0]) if is_address(name) else name
