"""Decoding a log's tables. native/log/log_writer.h describes the bytes, and log_format.cpp the tables."""

import os
import struct
import zlib
from collections import defaultdict, namedtuple
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from proflens.base.errors import ProflensError
from proflens.base.metadata import Metadata
from proflens.storage.log_metadata import decode_metadata

MAGIC = b"proflens log "
HEADER = MAGIC + b"2\n"
COMMIT = b"commit"
_RECORD_HEAD = struct.Struct("<II")
_ROW_COUNT_SIZE = 4

# What nonsense in a log with good checksums can raise.
DAMAGE = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)

Table = NDArray[np.void]

# The processes of a job have the same names, which are then decoded and held once.
_DECODERS: dict[str, Callable[[bytes], object]] = {
    "text": lru_cache(maxsize=4096)(lambda content: content.decode("utf-8", "surrogatepass")),
    "path": lru_cache(maxsize=4096)(os.fsdecode),
    "bytes": bytes,
}


class Log:
    """Tables by name. One that the recording had no use for may be absent."""

    def __init__(self, tables: Mapping[str, Table]) -> None:
        self.tables = tables

    def __getitem__(self, name: str) -> Table:
        return self.tables[name]

    def count(self, name: str) -> int:
        return len(self.tables.get(name, ()))

    def column(self, table: str, name: str) -> NDArray[np.int64]:
        """Widened, so that arithmetic on it cannot overflow."""
        return self.tables[table][name].astype(np.int64) if self.count(table) else np.empty(0, np.int64)

    def rows(self, name: str) -> list[Any]:
        """As named tuples."""
        if not self.count(name):
            return []
        table = self.tables[name]
        return list(map(_row_type(table.dtype.names)._make, table.tolist()))

    @cached_property
    def metadata(self) -> Metadata:
        # Checkpoints replace payloads, and parsing one is slow: only the last of each is parsed.
        return decode_metadata({row.key: row.value for row in self.rows("metadata")})


@lru_cache(maxsize=256)
def _row_type(columns: tuple[str, ...]) -> Any:
    return namedtuple("LogRow", columns)


def decode(data: bytes | bytearray) -> Log:
    """Up to the last whole checkpoint before any damage. Earlier totals are skipped, not held."""
    if not data.startswith(HEADER):
        newer = len(data) >= len(HEADER) and data.startswith(MAGIC)
        raise ProflensError("it was written by another version of proflens" if newer else "it is not a log")
    appended: dict[bytes, list[memoryview]] = defaultdict(list)
    pending: list[tuple[bytes, memoryview]] = []
    last = None
    for heading, body in _records(data):
        if heading != COMMIT:
            pending.append((heading, body))
            continue
        last, pending = pending, []
        for table, part in last:
            if table.startswith(b"append "):
                appended[table].append(part)
    if last is None:
        raise ProflensError("it ends before its first checkpoint")
    parts = {heading: [body] for heading, body in last} | appended
    return Log({_layout(heading).name: _table(_layout(heading), bodies) for heading, bodies in parts.items()})


def _records(data: bytes | bytearray) -> Iterator[tuple[bytes, memoryview]]:
    """The first line of each, and the rest."""
    view, end = memoryview(data), len(HEADER)
    while end + _RECORD_HEAD.size <= len(data):
        size, checksum = _RECORD_HEAD.unpack_from(data, end)
        start = end + _RECORD_HEAD.size
        end = start + size
        newline = data.find(b"\n", start, end)
        if end > len(data) or newline < 0 or zlib.crc32(view[start:end]) != checksum:
            return
        yield bytes(view[start:newline]), view[newline + 1 : end]


class _Layout(NamedTuple):
    name: str
    stored: np.dtype[np.void]  # a text is its length
    decoded: np.dtype[np.void]
    texts: dict[str, Callable[[bytes], object]]


@lru_cache(maxsize=256)
def _layout(heading: bytes) -> _Layout:
    _, name, *words = heading.decode().split()
    columns = dict(word.split(":") for word in words)
    texts = {column: _DECODERS[kind] for column, kind in columns.items() if kind in _DECODERS}

    def dtype(text_type: str) -> np.dtype[np.void]:
        return np.dtype([(key, text_type if key in texts else f"<{kind}") for key, kind in columns.items()])

    return _Layout(name, dtype("<u4"), dtype("O"), texts)


def _table(layout: _Layout, bodies: list[memoryview]) -> Table:
    cells, texts = [], []
    for body in bodies:
        end = _ROW_COUNT_SIZE + int.from_bytes(body[:_ROW_COUNT_SIZE], "little") * layout.stored.itemsize
        if end > len(body):
            raise ValueError(f"the table {layout.name} is shorter than it says")
        cells.append(body[_ROW_COUNT_SIZE:end])
        texts.append(body[end:])
    stored = np.frombuffer(bytearray().join(cells), layout.stored)
    return _with_texts(layout, stored, b"".join(texts)) if layout.texts else stored


def _with_texts(layout: _Layout, stored: Table, texts: bytes) -> Table:
    names = list(layout.stored.names or ())
    decoders = [(names.index(column), decoder) for column, decoder in layout.texts.items()]
    rows, end = [], 0
    for row in map(list, stored.tolist()):
        for position, decoder in decoders:
            start, end = end, end + row[position]
            row[position] = decoder(texts[start:end])
        rows.append(tuple(row))
    if end != len(texts):
        raise ValueError(f"the texts of the table {layout.name} are not as long as it says")
    return np.array(rows, layout.decoded)
