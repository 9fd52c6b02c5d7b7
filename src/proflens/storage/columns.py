"""Compressed blocks of a stream's column. docs/file-format.md describes the bytes."""

import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_BLOCK = 1 << 16  # values; every pass over a block then stays in the processor's cache
_SAMPLE = 2048  # bytes that tell whether a plane is noise


class ColumnBlock(NamedTuple):
    length: int
    delta: bool
    base: int
    data: bytes


def encode(column: NDArray[Any]) -> Iterator[ColumnBlock]:
    words = np.ascontiguousarray(column, "<f8" if column.dtype.kind == "f" else "<i8").view("<i8")
    for start in range(0, len(words), _BLOCK):
        values = words[start : start + _BLOCK]
        delta = bool((values[1:] >= values[:-1]).all())
        base = values[0] if delta else values.min()
        offsets = (np.diff(values, prepend=base) if delta else values - base).view("<u8")
        width = (int(offsets.max()).bit_length() + 7) // 8
        planes = offsets.view(np.uint8).reshape(-1, 8).T[:width]
        yield ColumnBlock(len(values), delta, int(base), b"".join(_deflate(p.tobytes()) for p in planes))


def decode(blocks: list[ColumnBlock], dtype: type) -> NDArray[Any]:
    """Raises ValueError, IndexError or zlib.error for a damaged block."""
    words = np.concatenate([np.empty(0, "<i8"), *map(_decode_block, blocks)])
    return words.view(dtype) if dtype is np.float64 else words.astype(dtype, copy=False)


def _deflate(plane: bytes) -> bytes:
    # Noise is what deflate is slowest on, and gains least from.
    sample = plane[:_SAMPLE]
    return zlib.compress(plane, 1 if len(zlib.compress(sample, 1)) < len(sample) // 3 else 0)


def _decode_block(block: ColumnBlock) -> NDArray[np.int64]:
    if not 0 < block.length <= _BLOCK:
        raise ValueError("a column block has an impossible length")
    planes = np.zeros((block.length, 8), np.uint8)
    rest, place = block.data, 0
    while rest:
        inflater = zlib.decompressobj()
        plane = inflater.decompress(rest, block.length + 1)
        if len(plane) != block.length or not inflater.eof:
            raise ValueError("a column block has the wrong length")
        planes[:, place] = np.frombuffer(plane, np.uint8)
        rest, place = inflater.unused_data, place + 1
    offsets = planes.view("<i8").ravel()
    values: NDArray[np.int64] = (offsets.cumsum() if block.delta else offsets) + np.int64(block.base)
    return values
