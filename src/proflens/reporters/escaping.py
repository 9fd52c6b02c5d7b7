"""Users' text stays text: it never moves a cursor, and never fails to encode."""

import unicodedata
from typing import TextIO

_UNSAFE = {"Cc", "Cs", "Zl", "Zp"}  # controls, lone surrogates, line and paragraph separators
_REORDERING = frozenset("\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069")


def encoding_of(stream: TextIO) -> str:
    return getattr(stream, "encoding", None) or "utf-8"


def visible(text: str, encoding: str, *, keep: str = "") -> str:
    """Control characters as their escapes, and `?` for what `encoding` cannot hold."""
    if not text.isprintable():
        text = "".join(ascii(c)[1:-1] if c not in keep and _is_unsafe(c) else c for c in text)
    return text if text.isascii() else text.encode(encoding, "replace").decode(encoding)


def _is_unsafe(character: str) -> bool:
    return unicodedata.category(character) in _UNSAFE or character in _REORDERING
