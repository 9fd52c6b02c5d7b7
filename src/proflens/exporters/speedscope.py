"""speedscope's own format: for each thread its time, its allocations and, if recorded, its timeline.

Totals are summed over a role, net of overhead; `flat` has no allocations. Timelines are as measured.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, BinaryIO

import msgspec

import proflens
from proflens.analysis.memory.peaks import device_order
from proflens.analysis.time.trees import Node, side_by_side, time_weights
from proflens.exporters.lanes import Slice
from proflens.exporters.names import Frame, frame_of, text, title_of
from proflens.exporters.totals import measured_tree, no_calls
from proflens.exporters.tracks import tracks_of
from proflens.model.tables import Tables
from proflens.wording import labels

TAKES_GZIP = True
_SCHEMA = "https://www.speedscope.app/file-format-schema.json"


class _Event(msgspec.Struct, gc=False):
    type: str
    at: int
    frame: int


def write(tables: Tables, stream: BinaryIO) -> None:
    nodes = measured_tree(tables, "speedscope", memory_will_do=True)
    frames: dict[Frame, int] = {}
    profiles = [_profile(*found, frames) for found in (*_totals(tables, nodes), *_timelines(tables))]
    if not profiles:
        raise no_calls("speedscope")
    document = {
        "$schema": _SCHEMA,
        "exporter": f"proflens {proflens.__version__}",
        "name": text(
            next((p.command for p in tables.processes if p.role == "main" and p.command), "profile")
        ),
        "activeProfileIndex": 0,
        "shared": {"frames": [_frame(frame) for frame in frames]},
        "profiles": profiles,
    }
    stream.write(msgspec.json.encode(document))


def _frame(frame: Frame) -> dict[str, Any]:
    return {key: value for key, value in frame._asdict().items() if key != "kind" and value is not None}


def _totals(tables: Tables, nodes: Sequence[Node]) -> Iterator[tuple[str, str, list[Slice]]]:
    quantities = [("Time", "nanoseconds", time_weights(nodes))]
    for device in sorted({device for node in nodes for device in node.call.memory}, key=device_order):
        sizes = [m.allocated if (m := n.call.memory.get(device)) and not n.call.flat else 0 for n in nodes]
        quantities.append((f"{labels.device_name(device)} allocated", "bytes", sizes))
    for quantity, unit, weights in quantities:
        for (role, thread), boxes in side_by_side(nodes, weights).items():
            slices = [Slice(start, end, frame_of(nodes[index].call)) for index, start, end in boxes]
            yield text(f"{quantity}: {labels.joined(thread, labels.role_name(tables, role))}"), unit, slices


def _timelines(tables: Tables) -> Iterator[tuple[str, str, list[Slice]]]:
    for process in tables.processes:
        owner = title_of(tables, process) if len(tables.processes) > 1 else None
        for track in tracks_of(tables, process.id):
            yield f"Timeline: {labels.joined(track.name, owner)}", "nanoseconds", track.slices


def _profile(name: str, unit: str, slices: Iterable[Slice], frames: dict[Frame, int]) -> dict[str, Any]:
    events: list[_Event] = []
    closing: list[_Event] = []
    for start, end, frame, _ in slices:
        while closing and closing[-1].at <= start:
            events.append(closing.pop())
        number = frames.setdefault(frame, len(frames))
        events.append(_Event("O", start, number))
        closing.append(_Event("C", end, number))
    events += reversed(closing)
    bounds = {"startValue": events[0].at, "endValue": events[-1].at}
    return {"type": "evented", "name": name, "unit": unit, **bounds, "events": events}
