"""Decoding a process's log. native/log/log_format.cpp is the other half of this contract."""

import ast
import os
import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import IntEnum
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from proflens.base.errors import ProflensError

MAGIC = b"proflens log "
HEADER = MAGIC + b"1\n\0"
_RECORD_HEAD = struct.Struct("<III")

Table = NDArray[np.void]


class Record(IntEnum):
    FACTS = 1
    SOURCE = 2
    LABELS = 3
    CALL_EVENTS = 4
    CALL_MEMORY = 5
    CALL_METRICS = 6
    MEMORY_EVENTS = 7
    TOTALS = 8
    NATIVE_CALLS = 9


def _columns(names: str) -> np.dtype[np.void]:
    """A name may end in `:type`; the others are 64-bit integers."""
    pairs = (name.partition(":") for name in names.split())
    return np.dtype([(name, f"<{kind or 'i8'}") for name, _, kind in pairs])


_EVENTS = {
    Record.CALL_EVENTS: _columns("start time node:u4 serial:u4 parent_and_resumed:u4"),
    Record.CALL_MEMORY: _columns("serial:u4 device:u4 allocated net peak rise"),
    Record.CALL_METRICS: _columns("serial:u4 metric:u4 value:f8"),
    Record.MEMORY_EVENTS: _columns("time address size level reserved line:u4 node:u4 device"),
}
_OPEN = _columns("thread id start")
_MEMORY = _columns("owner id device allocated net peak rise reserved_peak")
_BLOCKS = _columns("size line")
_CPU_CURVE = _columns("index:u2 low high last")
_GPU_CURVE = _columns("index:u2 low high last reserved")
_METRICS = _columns("node metric samples sum:f8 min:f8 max:f8 squares:f8 weight:f8")
_NODES = _columns("parent label scope count self overhead wait samples time min max squares:f8")
_LINES = _columns("function number hits time overhead self_correction self_overhead_correction wait")
_FUNCTIONS = _columns("label source first_line last_line calls time overhead")

_SPREAD = np.dtype([("samples", "<i8"), *((name, "<f8") for name in ("sum", "min", "max", "squares"))])
_NATIVE_CALLS = np.dtype(
    _columns("function node line flags count open_laps open_time").descr
    + [(name, _SPREAD) for name in ("laps", "bytes", "threads", "imbalance")]
)


class Label(NamedTuple):
    kind: int
    library: int
    line: int
    name: str
    file: str


class SourceFile(NamedTuple):
    path: str
    content: bytes | None


class Summary(NamedTuple):
    stopped: int
    start: int
    end: int
    ns_per_tick: float
    overhead: int
    peak_rss: int
    calls_past_node_cap: int
    calls_past_event_cap: int
    dropped_memory_events: int


class Story(NamedTuple):
    """Of a block at the peak. Unknown texts are empty, and unknown positions are -1."""

    name: str
    temporary: int
    line: int
    column: int
    end_line: int
    end_column: int
    dtype: str
    shape: tuple[int, ...]


class DeviceTotals(NamedTuple):
    gpu: int  # -1 for the CPU
    peak: int
    reserved_peak: int
    peak_time: int
    peak_line: int
    bucket_width: int
    blocks: Table
    stories: list[Story]
    curve: Table


class FailedRequest(NamedTuple):
    device: int
    size: int
    level: int
    reserved: int
    time: int
    line: int
    blocks: Table


class Totals(NamedTuple):
    """Times are in ticks. An id is a position in its table, counted from 1; 0 means none."""

    summary: Summary
    thread_names: dict[int, str]  # by root node
    open_lines: Table
    open_nodes: Table
    memory: Table
    devices: list[DeviceTotals]
    metrics: Table
    nodes: Table
    lines: Table
    functions: Table
    failures: list[FailedRequest]


@dataclass
class Log:
    totals: Totals
    facts: dict[str, Any] = field(default_factory=dict)
    sources: list[SourceFile] = field(default_factory=list)
    labels: list[Label] = field(default_factory=list)
    events: dict[Record, Table] = field(default_factory=dict)
    native_functions: dict[int, tuple[int, str]] = field(default_factory=dict)  # family and name, by id
    native_calls: Table = field(default_factory=lambda: np.empty(0, _NATIVE_CALLS))


def decode(data: bytes | bytearray | memoryview) -> Log:
    """Up to the last whole checkpoint before any damage. Earlier totals are skipped, not held."""
    view = memoryview(data)
    if view[: len(HEADER)] != HEADER:
        newer = len(view) >= len(HEADER) and view[: len(MAGIC)] == MAGIC
        raise ProflensError("it was written by another version of proflens" if newer else "it is not a log")
    kept: list[tuple[int, memoryview]] = []
    committed, last_totals = 0, None
    for kind, payload in _records(view[len(HEADER) :]):
        if kind == Record.TOTALS:
            committed, last_totals = len(kept), payload
        else:
            kept.append((kind, payload))
    if last_totals is None:
        raise ProflensError("it ends before its first checkpoint")

    log = Log(_totals(_Cells(last_totals)))
    _read_names(log, kept[:committed])
    for payload in [payload for kind, payload in kept[:committed] if kind == Record.NATIVE_CALLS][-1:]:
        cells = _Cells(payload)
        log.native_functions = {cells.number(): (cells.number(), cells.text()) for _ in range(cells.number())}
        log.native_calls = cells.table(_NATIVE_CALLS)
    for record, columns in _EVENTS.items():
        joined = b"".join(payload for kind, payload in kept[:committed] if kind == record)
        log.events[record] = np.frombuffer(joined, columns)
    return log


def _records(view: memoryview) -> Iterator[tuple[int, memoryview]]:
    while len(view) >= _RECORD_HEAD.size:
        kind, size, checksum = _RECORD_HEAD.unpack_from(view)
        payload, view = view[_RECORD_HEAD.size :][:size], view[_RECORD_HEAD.size + size :]
        if len(payload) < size or not 0 < kind <= len(Record) or zlib.crc32(payload) != checksum:
            return
        yield kind, payload


# The processes of a job have the same names, which are then decoded and held once.
_path = lru_cache(maxsize=4096)(os.fsdecode)


@lru_cache(maxsize=4096)
def _text(content: bytes) -> str:
    return content.decode("utf-8", "surrogatepass")


class _Cells:
    """A record's values, read in order."""

    def __init__(self, payload: memoryview) -> None:
        self._data, self._at = bytes(payload), 0

    def __bool__(self) -> bool:
        return self._at < len(self._data)

    def _take(self, size: int) -> bytes:
        start = self._at
        self._at += size
        if size < 0 or self._at > len(self._data):
            raise ValueError("a record is shorter than it says")
        return self._data[start : self._at]

    def numbers(self, layout: str) -> tuple[Any, ...]:
        return struct.unpack(f"<{layout}", self._take(8 * len(layout)))

    def number(self) -> int:
        return int.from_bytes(self._take(8), "little", signed=True)

    def content(self) -> bytes:
        return self._take(self.number())

    def text(self) -> str:
        return _text(self.content())

    def path(self) -> str:
        return _path(self.content())

    def table(self, columns: np.dtype[np.void]) -> Table:
        return np.frombuffer(bytearray(self._take(self.number() * columns.itemsize)), columns)


def _read_names(log: Log, records: list[tuple[int, memoryview]]) -> None:
    facts = {}
    for kind, payload in records:
        if kind not in (Record.FACTS, Record.LABELS, Record.SOURCE):
            continue
        cells = _Cells(payload)
        while cells and kind == Record.FACTS:
            key = cells.text()
            facts[key] = cells.content()
        while cells and kind == Record.LABELS:
            log.labels.append(Label._make([*cells.numbers("qqq"), cells.text(), cells.path()]))
        if kind == Record.SOURCE:
            found, path, content = cells.number(), cells.path(), cells.content()
            log.sources.append(SourceFile(path, content if found else None))
    # Checkpoints replace facts, and parsing one is slow: only the last of each is parsed.
    log.facts = {key: ast.literal_eval(text.decode("utf-8", "surrogatepass")) for key, text in facts.items()}


def _stories(cells: _Cells) -> list[Story]:
    def shape() -> tuple[int, ...]:
        return tuple(cells.number() for _ in range(cells.number()))

    return [
        Story._make([cells.text(), *cells.numbers("qqqqq"), cells.text(), shape()])
        for _ in range(cells.number())
    ]


def _device(cells: _Cells, curve: np.dtype[np.void]) -> DeviceTotals:
    figures = cells.numbers("qqqqqq")
    return DeviceTotals._make([*figures, cells.table(_BLOCKS), _stories(cells), cells.table(curve)])


def _totals(cells: _Cells) -> Totals:
    return Totals(
        summary=Summary(*cells.numbers("qqqdqqqqq")),
        thread_names={cells.number(): cells.text() for _ in range(cells.number())},
        open_lines=cells.table(_OPEN),
        open_nodes=cells.table(_OPEN),
        memory=cells.table(_MEMORY),
        devices=[_device(cells, _GPU_CURVE if place else _CPU_CURVE) for place in range(cells.number())],
        metrics=cells.table(_METRICS),
        nodes=cells.table(_NODES),
        lines=cells.table(_LINES),
        functions=cells.table(_FUNCTIONS),
        failures=list(_failures(cells)),
    )


def _failures(cells: _Cells) -> Iterator[FailedRequest]:
    while cells:
        yield FailedRequest._make([*cells.numbers("qqqqqq"), cells.table(_BLOCKS)])
