"""Turns batches of parsed events into compact columns, so that no event outlives its batch."""

import re
from array import array
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from typing import Any, Generic, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from proflens.importers.frames import Places
from proflens.importers.trace.collectives import message_bytes
from proflens.importers.trace.schema import Args, Event, ExactTime
from proflens.importers.trace.splitter import Batch
from proflens.model.nesting import NONE
from proflens.model.spans import KernelKind, SpanKind
from proflens.model.streams import ABSENT, Column

_CATEGORIES = {
    **dict.fromkeys(("cpu_op", "operator", "python"), "operator"),
    **dict.fromkeys(("runtime", "cuda_runtime", "cuda_driver", "hip_runtime", "xpu_runtime"), "runtime"),
    **dict.fromkeys(("memcpy", "gpu_memcpy"), "memcpy"),
    **dict.fromkeys(("memset", "gpu_memset"), "memset"),
    "kernel": "kernel",
    "user_annotation": "range",
    "python_function": "python",
    "trace": "window",
}
# Before 2022 ranges had the category of operators.
_RANGE = re.compile(r"Optimizer\.|enumerate\(Data(Loader|Pipe)\)#|(Distributed)?DataParallel\.forward$|## ")
_COLLECTIVE = re.compile(r"(nccl|rccl|gloo|mpi|ucc|xccl):\w")
_OBJECT_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+(?=>$)")
_INSTANTS = {"[memory]", "[OutOfMemory]"}
_EXACT_FLOATS = 2.0**43  # above so many microseconds, a float cannot tell nanoseconds apart
_LONG_DECIMAL = re.compile(rb'"ts"\s*:\s*"?\d{13,}\.0*[1-9]')
_NO_ARGS = Args()

Key = TypeVar("Key", bound=Hashable)
Value = TypeVar("Value")


class _Memo(dict[Key, Value], Generic[Key, Value]):
    """A cache whose hits cost one dictionary look-up."""

    def __init__(self, compute: Callable[[Key], Value]) -> None:
        self._compute = compute

    def __missing__(self, key: Key) -> Value:
        if len(self) > 50_000:  # names and stacks may hold addresses, and so never repeat
            self.clear()
        value = self[key] = self._compute(key)
        return value


class Columns:
    """Growing columns. `array` grows in place, where joining numpy pieces would need twice the memory."""

    def __init__(self, wide: str, narrow: str) -> None:
        self._arrays = {name: array("q") for name in wide.split()} | {n: array("i") for n in narrow.split()}

    def __len__(self) -> int:
        return len(next(iter(self._arrays.values()), ()))

    def extend(self, **columns: list[int] | Column) -> None:
        for name, values in columns.items():
            if isinstance(values, list):
                self._arrays[name].fromlist(values)
            else:
                self._arrays[name].frombytes(values.tobytes())

    def view(self, name: str) -> NDArray[Any]:
        return np.frombuffer(self._arrays[name], self._arrays[name].typecode)

    def take(self, name: str) -> NDArray[Any]:
        """Hands a column over, so that its memory is freed with the result."""
        column = self.view(name)
        del self._arrays[name]
        return column


class Collector:
    """Times are nanoseconds on the trace's clock, and rows are in the file's order."""

    def __init__(self) -> None:
        # A span's link is the id by which GPU work names it: a correlation, or an operator's external id.
        self.spans = Columns("start end link", "track label place")
        self.kernels = Columns("start end stream correlation external", "device label")
        # By device, and by whether the requests failed.
        self.memory: dict[tuple[int, bool], Columns] = defaultdict(
            lambda: Columns("time address bytes allocated reserved", "track")
        )
        self.windows = Columns("start end", "")
        self.span_labels: dict[tuple[SpanKind, str], int] = {}
        self.kernel_labels: dict[tuple[KernelKind, str], int] = {}
        self.threads: dict[tuple[str, str], int] = {}  # thread n has track 2n, and 2n + 1 for Python frames
        self.thread_names: dict[tuple[str, str], str] = {}
        self.devices: dict[str, int] = {}
        self.kernel_devices: set[int] = set()
        self.has_xpu = False
        self.places = Places()
        self.message_bytes: dict[int, int] = {}  # by row of `spans`
        self.seen = 0
        self.unusable = 0
        self._exact_times: bool | None = None
        self._sort = _Memo(self._classify)
        self._track = _Memo(self._number_track)
        self._device = _Memo(self._number_device)
        self._place = _Memo(self.places.of_stack)

    def add(self, batch: Batch) -> None:
        groups: defaultdict[str, list[Event]] = defaultdict(list)
        labels: defaultdict[str, list[int]] = defaultdict(list)
        sort = self._sort
        self.seen += len(batch.events)
        for event in batch.events:
            phase = event.ph
            if event.name in _INSTANTS and phase in ("i", "I", "X"):  # torch's Python exporter writes X
                if event.ts is None or event.args is None or event.args.size is None:
                    self.unusable += 1
                else:
                    groups["memory"].append(event)
            elif phase == "X":
                group, label = sort[event.cat, event.name]
                if event.ts is None or event.dur is None or event.dur < 0:
                    self.unusable += 1
                else:
                    groups[group].append(event)
                    labels[group].append(label)
            elif phase == "M" and event.name == "thread_name" and event.args and event.args.name:
                self.thread_names[_thread(event.pid, event.tid)] = event.args.name
        exact: dict[int, int] = {}
        for group, events in groups.items():
            start = self._times(events, batch, exact)
            if group == "memory":
                self._add_memory(events, start)
                continue
            end = start + _nanoseconds(np.array([event.dur for event in events]))
            if group == "window":
                self.windows.extend(start=start, end=end)
            elif group == "gpu":
                self._add_kernels(events, start, end, labels[group])
            elif group != "other":
                self._add_spans(group, events, start, end, labels[group])

    def _classify(self, key: tuple[str | None, str | None]) -> tuple[str, int]:
        """The group that is collected alike, and the label."""
        kind: Any = _CATEGORIES.get((key[0] or "").lower())
        name = key[1] or "<unnamed>"
        self.has_xpu |= key[0] == "xpu_runtime"
        if kind in (None, "window"):
            return kind or "other", NONE
        if kind in ("kernel", "memcpy", "memset"):
            return "gpu", _numbered(self.kernel_labels, (kind, name))
        group = kind
        if kind == "python":
            name = _OBJECT_ADDRESS.sub("", name)
        elif kind != "runtime":
            group = "operator"
            if name.startswith("ProfilerStep#"):
                kind = "step"
            elif _COLLECTIVE.match(name):
                group, kind = "message", "collective"
            elif name == "record_param_comms":
                group = "message"
            elif _RANGE.match(name):
                kind = "range"
        return group, _numbered(self.span_labels, (kind, name))

    def _times(self, events: list[Event], batch: Batch, exact: dict[int, int]) -> Column:
        """Some versions wrote nanoseconds since 1970 as decimals; only those batches are parsed twice."""
        times = np.array([event.ts for event in events])
        large = times[times >= _EXACT_FLOATS]
        if len(large) and self._exact_times is None:
            self._exact_times = bool(_LONG_DECIMAL.search(batch.text))
        if not self._exact_times and (large == np.floor(large)).all():
            return _nanoseconds(times)
        if not exact:
            stamps = msgspec.json.decode(batch.text, type=list[ExactTime], strict=False)
            pairs = zip(batch.events, stamps, strict=True)
            exact.update((id(event), int((stamp.ts or 0) * 1000)) for event, stamp in pairs)
        return np.array([exact[id(event)] for event in events], np.int64)

    def _add_spans(
        self, group: str, events: list[Event], start: Column, end: Column, label: list[int]
    ) -> None:
        args, track, place = _args(events), self._track, self._place
        if group == "message":
            sizes = enumerate(map(message_bytes, args), len(self.spans))
            self.message_bytes.update((row, size) for row, size in sizes if size is not None)
        if group == "python":
            tracks = [track[event.pid, event.tid] + 1 for event in events]
            places = [place[event.name or ""] for event in events]
        else:
            tracks = [track[event.pid, event.tid] for event in events]
            places = [place[a.stack] if a.stack else NONE for a in args]
        link = [a.correlation or 0 for a in args] if group == "runtime" else _external_ids(args)
        self.spans.extend(start=start, end=end, link=link, track=tracks, label=label, place=places)

    def _add_kernels(self, events: list[Event], start: Column, end: Column, label: list[int]) -> None:
        args = _args(events)
        pairs = list(zip(events, args, strict=True))
        devices = [self._device[1, e.pid if a.device is None else a.device] for e, a in pairs]
        self.kernel_devices.update(devices)
        self.kernels.extend(
            start=start,
            end=end,
            label=label,
            device=devices,
            stream=[a.stream if isinstance(a.stream, int) else ABSENT for a in args],
            correlation=[a.correlation or 0 for a in args],
            external=_external_ids(args),
        )

    def _add_memory(self, events: list[Event], time: Column) -> None:
        rows_of = defaultdict(list)
        for row, (event, given) in enumerate(zip(events, _args(events), strict=True)):
            rows_of[self._device[given.device_type, given.device_id], event.name != "[memory]"].append(row)
        for key, rows in rows_of.items():
            chosen = [events[row] for row in rows]
            args = _args(chosen)
            self.memory[key].extend(
                time=time[rows],
                # Addresses only have to differ; some devices' do not fit a signed word.
                address=[ABSENT if a.address is None else a.address & (2**63 - 1) for a in args],
                bytes=_or_absent(a.size for a in args),
                allocated=_or_absent(a.allocated for a in args),
                reserved=_or_absent(a.reserved for a in args),
                track=[self._track[event.pid, event.tid] for event in chosen],
            )

    def _number_track(self, key: tuple[object, object]) -> int:
        return 2 * _numbered(self.threads, _thread(*key))

    def _number_device(self, key: tuple[int | None, object]) -> int:
        """The types are c10's. PyTorch for AMD calls its GPUs `cuda` too."""
        kind, index = key
        name = {0: "cpu", 1: "cuda", 6: "cuda", 12: "xpu", 13: "mps"}.get(kind or 0, f"device{kind}")
        number = re.search(r"\d{1,9}", str(index)) if index != -1 else None
        return _numbered(self.devices, name if name == "cpu" else f"{name}:{int(number[0]) if number else 0}")


def _thread(pid: object, tid: object) -> tuple[str, str]:
    return str(pid), str(tid)  # one file may have both 25738 and "25738"


def _numbered(numbers: dict[Key, int], key: Key) -> int:
    return numbers.setdefault(key, len(numbers))


def _args(events: list[Event]) -> list[Args]:
    return [event.args or _NO_ARGS for event in events]


def _external_ids(args: list[Args]) -> list[int]:
    return [a.external_id or a.old_external_id or 0 for a in args]


def _or_absent(values: Iterable[int | None]) -> list[int]:
    return [ABSENT if value is None else value for value in values]


def _nanoseconds(microseconds: NDArray[np.float64]) -> Column:
    whole = np.floor(microseconds)  # multiplying it all by 1000 would round
    return whole.astype(np.int64) * 1000 + np.rint((microseconds - whole) * 1000).astype(np.int64)
