"""Reads a pickle of `torch.cuda.memory._snapshot()`: the allocator's final state, and maybe its history."""

import io
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sized
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np

from proflens.base import limits, notices
from proflens.base.errors import ProflensError
from proflens.importers.frames import Places, is_native, is_own_code
from proflens.importers.peaks import out_of_memory, peak_and_blocks
from proflens.importers.plain_pickle import unpickle
from proflens.importers.ranges import range_tree
from proflens.importers.source import InputFile, unzipped_head
from proflens.model.builder import Builder
from proflens.model.nesting import NONE, depth_of, or_absent, parents_of, pick
from proflens.model.rows import AllocatorStat
from proflens.model.spans import Spans
from proflens.model.streams import ABSENT, MemoryEvents
from proflens.model.tables import Tables

_Size = Annotated[int, msgspec.Meta(ge=0, le=2**56)]
_Device = Annotated[int, msgspec.Meta(ge=-(2**31), le=2**31)]
_Microseconds = Annotated[int, msgspec.Meta(ge=0, le=4 * 10**15)]

_PICKLE = re.compile(rb"\x80[\x02-\x05]|\(dp0\n|\}q\x00|c[\w.]+\n\w+\n[(pq]")
_RESERVES = {"segment_alloc": 1, "segment_map": 1, "segment_free": -1, "segment_unmap": -1}
_NODE = re.compile(
    r"torch::autograd::(?:generated::)?(\w+Backward\d*|AccumulateGrad)::apply|torch::autograd::Engine::"
)
_ROW_BYTES = 400  # the memory that a block or an event takes while it is read
_BACKWARD = "backward"
_BEFORE_HISTORY = "allocated before the history began"
_ATEN = re.compile(r"at::_ops::(\w+)::(?:call|redispatch)")


class _Block(msgspec.Struct, gc=False):
    size: _Size
    state: str
    requested_size: _Size | None = None
    address: int | None = None
    frames: Any = None  # long and mostly repeated, so not converted
    history: Any = None  # where torch 2.0 kept the frames


class _Segment(msgspec.Struct, gc=False):
    total_size: _Size
    blocks: list[_Block]
    address: int = 0
    device: _Device = 0


class _Entry(msgspec.Struct, gc=False):
    action: str
    size: _Size = 0
    addr: int | None = None
    time_us: _Microseconds | None = None
    device_free: _Size | None = None
    frames: Any = None


class _Annotation(msgspec.Struct, gc=False):
    name: str
    stage: str
    time_us: _Microseconds


class _Snapshot(msgspec.Struct):
    segments: list[_Segment]
    device_traces: list[list[_Entry]] = []
    external_annotations: list[_Annotation] = []


class _Outline(msgspec.Struct):
    segments: list[Any]
    device_traces: list[Any] = []


class _Frame(NamedTuple):
    file: str
    line: int
    function: str
    own: bool


class _Row(NamedTuple):
    time_ns: int
    address: int
    bytes: int
    reserves: int
    operator: int
    place: int


def recognises(head: bytes) -> bool:
    """True of any pickle: `read` can say best why one is refused."""
    return bool(_PICKLE.match(unzipped_head(head)))


def read(path: str) -> Tables:
    data = io.BytesIO()  # grows in place, where joining the pieces would need twice the memory
    with InputFile(path, limits.SNAPSHOT_BYTES) as source:
        data.writelines(source.pieces())
    content, size = unpickle(data.getvalue(), path), data.tell()
    del data
    if isinstance(content, list) and content:  # the older torch.cuda.memory_snapshot()
        content = {"segments": content}
    try:
        _check_limits(path, msgspec.convert(content, _Outline), size)
        snapshot = msgspec.convert(content, _Snapshot)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise ProflensError(f"{path} is a pickle, but not a CUDA memory snapshot: {error}") from None
    limits.check(path, "devices", len({segment.device for segment in snapshot.segments}), limits.DEVICES)
    return _Import(os.path.basename(path), snapshot).tables()


def _check_limits(path: str, outline: _Outline, size: int) -> None:
    """A pickle can name one long list again and again."""
    blocks = (segment.get("blocks") for segment in outline.segments if isinstance(segment, dict))
    rows = sum(len(found) for found in (*outline.device_traces, *blocks) if isinstance(found, Sized))
    limits.check(path, "blocks and events", rows, limits.SNAPSHOT_ROWS)
    limits.check_expansion(path, _ROW_BYTES * rows, size, limits.SNAPSHOT_BYTES)
    limits.check(path, "devices", len(outline.device_traces), limits.DEVICES)


class _Import:
    def __init__(self, name: str, snapshot: _Snapshot) -> None:
        self._name, self._snapshot, self._builder = name, snapshot, Builder()
        self._places = Places()
        self._frames: dict[int, _Frame | str] = {}  # by id(): the stacks of a snapshot share their frames
        self._origins: dict[int, tuple[int, int]] = {}  # and whole stacks too
        self._operators: dict[str, int] = {}
        times = [entry.time_us for history in snapshot.device_traces for entry in history if entry.time_us]
        self._first_us, self._last_us = min(times, default=0), max(times, default=0)
        self._process = self._builder.add_process(
            origin="snapshot",
            command=name,
            started_ns=self._first_us * 1000 if times else None,
            wall_ns=(self._last_us - self._first_us) * 1000 if times else None,
        )
        self._ranges = self._annotations()
        limits.check(name, "ranges inside one another", depth_of(self._ranges.parent), limits.SPAN_DEPTH)
        self._calls, self._call_of_span = range_tree(self._ranges)

    def tables(self) -> Tables:
        segments = defaultdict(list)
        for segment in self._snapshot.segments:
            segments[segment.device].append(segment)
        histories = {n: history for n, history in enumerate(self._snapshot.device_traces) if history}
        if not histories:
            self._notice(notices.SNAPSHOT_WITHOUT_HISTORY())
        elif not self._first_us:
            self._notice(notices.SNAPSHOT_WITHOUT_TIMES())
        self._builder.extend(self._calls)
        for index in sorted({*segments, *histories}):
            self._add_device(f"cuda:{index}", segments[index], histories.get(index, []))
        return self._builder.build()

    def _add_device(self, device: str, segments: list[_Segment], history: list[_Entry]) -> None:
        rows, failures = self._history(history)
        # Working back from the final state gives the blocks that are older than the history.
        # The history has requested sizes only, so with one the final state is counted in those too.
        touched = {row.address for row in rows if row.bytes}
        final = {
            address: (block.requested_size or block.size if history else block.size, block)
            for address, block in _active_blocks(segments)
        }
        inherited = [
            self._inherited(address, size, _frames_of(block), bool(history))
            for address, (size, block) in final.items()
            if address not in touched
        ]
        first_use = {row.address: row.bytes for row in reversed(rows) if row.bytes}
        inherited += [self._inherited(at, -size, None, True) for at, size in first_use.items() if size < 0]
        inherited = inherited or ([] if rows else [_Row(0, ABSENT, 0, 0, NONE, NONE)])
        time, address, size, reserves, operator, place = np.array(inherited + rows, np.int64).T.copy()
        allocated = np.cumsum(size)
        allocated[: len(inherited)] = size[: len(inherited)].sum()
        reserved_now = sum(segment.total_size for segment in segments)
        reserved = np.cumsum(reserves) - reserves.sum() + reserved_now
        if allocated[-1] != sum(size for size, _ in final.values()) or (reserved < allocated).any():
            self._notice(notices.SNAPSHOT_INCONSISTENT(device=device))
        call = pick(self._call_of_span, self._ranges.open_at(np.zeros(len(time), np.int32), time))
        call[: len(inherited)] = NONE
        events = MemoryEvents(
            process=self._process,
            device=device,
            time_ns=time,
            address=address,
            bytes=size,
            allocated=allocated,
            reserved=reserved,
            call=or_absent(call),
            place=or_absent(place),
            places=self._places.all(),
            operator=operator.astype(np.int32),
            operators=tuple(self._operators),
            inherited=len(inherited),
        )
        self._builder.extend([events, *peak_and_blocks(events, self._calls)])
        self._builder.extend(
            out_of_memory(events, len(inherited) + row, entry.size, entry.device_free)
            for row, entry in failures
        )
        self._builder.extend(self._final_state(device, segments))

    def _inherited(self, address: int, size: int, frames: Any, has_history: bool) -> _Row:
        operator, place = self._origin(frames)
        if has_history and (operator, place) == (NONE, NONE):
            operator = self._operators.setdefault(_BEFORE_HISTORY, len(self._operators))
        return _Row(0, address, size, 0, operator, place)

    def _history(self, history: list[_Entry]) -> tuple[list[_Row], list[tuple[int, _Entry]]]:
        """The changes, and the failed requests with their rows."""
        # A block leaves `allocated` when its free is requested, though other streams may delay its reuse.
        requested = any(entry.action == "free_requested" for entry in history)
        signs = {"alloc": 1, "free": -1, "free_requested" if requested else "free_completed": -1}
        rows: list[_Row] = []
        failures, time_ns = [], 0
        for number, entry in enumerate(history):
            microseconds = (entry.time_us or 0) - self._first_us if self._first_us else number
            time_ns = max(time_ns, microseconds * 1000)
            size = signs.get(entry.action, 0) * entry.size
            reserves = _RESERVES.get(entry.action, 0) * entry.size
            if entry.action == "oom":
                failures.append((len(rows), entry))
            if size or reserves or entry.action == "oom":
                address = _address(entry.addr) if size and entry.addr is not None else ABSENT
                rows.append(_Row(time_ns, address, size, reserves, *self._origin(entry.frames)))
        return rows, failures

    def _origin(self, frames: Any) -> tuple[int, int]:
        if id(frames) not in self._origins:
            self._origins[id(frames)] = self._find_origin(frames)
        return self._origins[id(frames)]

    def _find_origin(self, frames: Any) -> tuple[int, int]:
        """The operator and the place. Without C++ frames, the innermost function stands for the operator."""
        operator, node, known = "", "", self._frames
        shown: _Frame | None = None
        for given in frames if isinstance(frames, list | tuple) else ():
            if (frame := known.get(id(given))) is None:
                frame = known[id(given)] = _frame(given)
            if isinstance(frame, str) and frame.startswith(_BACKWARD):
                node = node or frame
            elif isinstance(frame, str):
                operator = operator if shown else frame or operator
            elif frame.own or not shown:
                operator, shown = operator or frame.function, frame
                if frame.own:
                    break
        if node and not shown:  # autograd's own threads run no Python
            operator = f"{node} ({operator})" if operator else node
        return (
            self._operators.setdefault(operator, len(self._operators)) if operator else NONE,
            self._places.number(shown.file, shown.line) if shown else NONE,
        )

    def _final_state(self, device: str, segments: list[_Segment]) -> Iterator[AllocatorStat]:
        active = [block for _, block in _active_blocks(segments)]
        split = [block for segment in segments if len(segment.blocks) > 1 for block in segment.blocks]
        for name, current in {
            "allocated_bytes": sum(block.size for block in active),
            "reserved_bytes": sum(segment.total_size for segment in segments),
            "inactive_split_bytes": sum(block.size for block in split if block.state == "inactive"),
            "segment": len(segments),
        }.items():
            yield AllocatorStat(process=self._process, device=device, name=name, current=current)

    def _annotations(self) -> Spans:
        """The ranges of `record_function`. They name no thread, so they share one track."""
        starts, found = defaultdict(list), []
        for mark in sorted(self._snapshot.external_annotations, key=lambda mark: mark.time_us):
            if mark.stage == "START":
                starts[mark.name].append(mark.time_us)
            else:
                begun = starts[mark.name].pop() if starts[mark.name] else min(self._first_us, mark.time_us)
                found.append((begun, mark.time_us, mark.name))
        found += [(at, max(at, self._last_us + 1), name) for name, times in starts.items() for at in times]
        found = sorted(found, key=lambda span: (span[0], -span[1])) if self._first_us else []
        labels = {name: number for number, name in enumerate(dict.fromkeys(span[2] for span in found))}
        start, end = (
            np.array([span[:2] for span in found], np.int64).reshape(-1, 2).T - self._first_us
        ) * 1000
        track = np.zeros(len(found), np.int32)
        return Spans(
            process=self._process,
            start_ns=start,
            end_ns=end,
            track=track,
            parent=parents_of(start, end, track),
            label=np.array([labels[span[2]] for span in found], np.int32),
            place=track + NONE,
            tracks=("all threads",),
            labels=tuple(("step" if name.startswith("ProfilerStep#") else "range", name) for name in labels),
        )

    def _notice(self, sentence: notices.Sentence) -> None:
        self._builder.notice(f"{self._name}: {sentence}")


def _frame(frame: Any) -> _Frame | str:
    """A Python frame; of a C++ frame only the name of its operator or autograd node, if it has one."""
    match frame:
        case {"filename": str(file), "line": int(line), "name": str(name)} if 0 <= line < 2**31:
            if aten := _ATEN.match(name):
                return f"aten::{aten[1]}"
            if node := _NODE.match(name):
                return f"{_BACKWARD}: {node[1]}" if node[1] else _BACKWARD
            if not is_native(file):
                return _Frame(file, line, name, is_own_code(file))
    return ""


def _active_blocks(segments: list[_Segment]) -> Iterator[tuple[int, _Block]]:
    for segment in segments:
        address = segment.address  # older snapshots give blocks no address; they lie end to end
        for block in segment.blocks:
            if block.state == "active_allocated":
                yield _address(address if block.address is None else block.address), block
            address += block.size


def _address(address: int) -> int:
    return address & (2**63 - 1)


def _frames_of(block: _Block) -> Any:
    match block.history:
        case [{"frames": frames}, *_]:
            return frames
    return block.frames
