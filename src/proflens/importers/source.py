"""A file's content in pieces of bounded size, unzipped, with a progress bar when reading takes a while."""

import codecs
import itertools
import json
import os
import sys
import time
import zlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Self

from proflens.base import limits

if TYPE_CHECKING:
    from rich.progress import Progress

GZIP_MAGIC = b"\x1f\x8b"
PIECE = 1 << 19  # the events of one piece still fit the processor's cache
_FAIR_SAMPLE = 32 << 20
_PATIENCE = 0.7  # seconds before a bar appears


def unzipped_head(head: bytes) -> bytes:
    """The first bytes of a file's content, from those of the file. Empty where its gzip data is damaged."""
    if not head.startswith(GZIP_MAGIC):
        return head
    try:
        return zlib.decompressobj(zlib.MAX_WBITS | 16).decompress(head, 4096)
    except zlib.error:
        return b""


class InputFile:
    def __init__(self, path: str, most_bytes: int = limits.FILE_BYTES) -> None:
        self.path, self._most_bytes = path, most_bytes
        self._expanded = 0
        self.damage: str | None = None  # what is wrong with the gzip stream, once that is known
        self._bar: Progress | None = None
        self._draw_at = time.monotonic() + _PATIENCE

    def __enter__(self) -> Self:
        self._size = os.path.getsize(self.path)
        limits.check(self.path, "of data", self._size, self._most_bytes)
        self._file = open(self.path, "rb")
        return self

    def __exit__(self, *error: object) -> None:
        self._file.close()
        if self._bar:
            self._bar.stop()

    def pieces(self) -> Iterator[bytes]:
        zipped = self._file.peek(2).startswith(GZIP_MAGIC)
        for piece in self._unzipped() if zipped else iter(lambda: self._file.read(PIECE), b""):
            self._expanded += len(piece)
            limits.check_expansion(self.path, self.in_all(self._expanded), self._size, self._most_bytes)
            if time.monotonic() >= self._draw_at:
                self._draw()
            if piece:
                yield piece

    def in_all(self, so_far: int) -> float:
        """What a count will come to if the rest adds to it at 3/4 of the rate, so that a refusal is early."""
        if self._expanded < _FAIR_SAMPLE:
            return so_far
        return so_far * (1 + 0.75 * max(self._size / self._file.tell() - 1, 0))

    def utf8(self) -> Iterator[bytes]:
        """The pieces as UTF-8 without a byte order mark, also of a file in UTF-16 or UTF-32."""
        pieces, head = self.pieces(), b""
        while len(head) < 4 and (piece := next(pieces, b"")):
            head += piece
        encoding = json.detect_encoding(head)
        if encoding.startswith("utf-8"):
            return itertools.chain([head.removeprefix(codecs.BOM_UTF8)], pieces)
        decoder = codecs.getincrementaldecoder(encoding)("replace")
        return (decoder.decode(piece).encode() for piece in itertools.chain([head], pieces))

    def _unzipped(self) -> Iterator[bytes]:
        """Unlike the gzip module, this gives all that precedes a cut, and in large pieces."""
        inflater, data = zlib.decompressobj(zlib.MAX_WBITS | 16), b""
        while data := data or self._file.read(PIECE // 8):
            if inflater.eof:  # another member, or padding
                if not (data := data.lstrip(b"\0")):
                    continue
                inflater = zlib.decompressobj(zlib.MAX_WBITS | 16)
            before = inflater.copy()
            try:
                yield inflater.decompress(data, PIECE)
            except zlib.error as error:
                self.damage = f"its gzip data is damaged ({str(error).rpartition(': ')[2]})"
                yield from _up_to_damage(before, data)
                return
            data = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
        yield inflater.flush()
        if not inflater.eof:
            self.damage = "its gzip data is cut short"

    def _draw(self) -> None:
        if self._bar is None:
            if not (sys.stderr and sys.stderr.isatty()) and "ipykernel" not in sys.modules:
                self._draw_at = float("inf")
                return
            self._bar = _bar(self.path)
            self._bar.start()
        self._bar.update(self._bar.task_ids[0], completed=self._file.tell(), refresh=True)
        self._draw_at = time.monotonic() + 0.2


def _up_to_damage(inflater: "zlib._Decompress", data: bytes) -> Iterator[bytes]:
    try:
        for at in range(len(data)):
            yield inflater.decompress(data[at : at + 1])
    except zlib.error:
        return


def _bar(path: str) -> "Progress":
    from rich import progress
    from rich.console import Console

    bar = progress.Progress(
        progress.TextColumn("Reading {task.description}", markup=False),
        progress.BarColumn(),
        progress.DownloadColumn(binary_units=True),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True),
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    bar.add_task(repr(os.path.basename(path)), total=os.path.getsize(path))
    return bar
