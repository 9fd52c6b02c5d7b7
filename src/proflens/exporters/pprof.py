"""pprof's protocol buffer, for `go tool pprof` and Pyroscope."""

import gzip
from typing import Any, BinaryIO

from google.protobuf import descriptor_pb2, message_factory

from proflens.exporters.names import Frame, text
from proflens.exporters.stacks import Site, StackTime, stack_times
from proflens.model.tables import Tables

COMPRESSES = True

# The fields of pprof's profile.proto that are written, by number. `*` marks a repeated one.
_MESSAGES = {
    "Profile": {
        1: "*ValueType sample_type",
        2: "*Sample sample",
        3: "*Mapping mapping",
        4: "*Location location",
        5: "*Function function",
        6: "*string string_table",
        9: "int64 time_nanos",
        10: "int64 duration_nanos",
        13: "*int64 comment",
        14: "int64 default_sample_type",
    },
    "ValueType": {1: "int64 type", 2: "int64 unit"},
    "Sample": {1: "*uint64 location_id", 2: "*int64 value", 3: "*Label label"},
    "Label": {1: "int64 key", 2: "int64 str", 3: "int64 num", 4: "int64 num_unit"},
    "Mapping": {1: "uint64 id", 5: "int64 filename", 7: "bool has_functions"},
    "Location": {1: "uint64 id", 2: "uint64 mapping_id", 4: "*Line line"},
    "Line": {1: "uint64 function_id", 2: "int64 line"},
    "Function": {1: "uint64 id", 2: "int64 name", 4: "int64 filename", 5: "int64 start_line"},
}
_Strings = dict[str, int]


def write(tables: Tables, stream: BinaryIO) -> None:
    rows = stack_times(tables, "pprof")
    profile, strings = _profile_class()(), {"": 0}
    kinds = {"samples": ("samples", "count"), "time_ns": ("wall", "nanoseconds")}
    kinds["critical_ns"] = ("critical", "nanoseconds")
    figures = [figure for figure in kinds if all(getattr(row, figure) is not None for row in rows)]
    for figure in figures:
        name, unit = kinds[figure]
        profile.sample_type.add(type=_index(strings, name), unit=_index(strings, unit))
        if any(getattr(row, figure) for row in rows):
            profile.default_sample_type = strings[name]
    sites: dict[Site, int] = {}
    for row in rows:
        # A thread that runs no Python code has no frame, and pprof would drop its time.
        path = row.sites or [Site(Frame(row.thread, "thread"), None)]
        profile.sample.add(
            location_id=[sites.setdefault(site, len(sites) + 1) for site in reversed(path)],
            value=[getattr(row, figure) for figure in figures],
            label=_labels(row, strings),
        )
    _add_locations(profile, sites, strings)
    profile.time_nanos = min((p.started_ns for p in tables.processes if p.started_ns), default=0)
    profile.duration_nanos = max(process.wall_ns or 0 for process in tables.processes)
    profile.comment.extend(_index(strings, text(notice)) for notice in tables.notices)
    profile.string_table.extend(strings)
    stream.write(gzip.compress(profile.SerializeToString(), 6, mtime=0))


def _index(strings: _Strings, string: str) -> int:
    return strings.setdefault(string, len(strings))


def _labels(row: StackTime, strings: _Strings) -> list[dict[str, int]]:
    texts = {"thread": row.thread, "role": row.role, "state": row.state}
    found = [{"key": _index(strings, k), "str": _index(strings, v)} for k, v in texts.items() if v]
    if row.rank is not None:  # `-tagfocus=rank=1` matches only a number, and a 0 without a unit is dropped
        found.append({"key": _index(strings, "rank"), "num": row.rank, "num_unit": _index(strings, "rank")})
    return found


def _add_locations(profile: Any, sites: dict[Site, int], strings: _Strings) -> None:
    """A shared library is a mapping. Were it a function's file, `-list` would print it as source."""
    functions: dict[Frame, int] = {}
    libraries = {"": 1}  # pprof takes the first for the program
    for (frame, line), id in sites.items():
        function = functions.setdefault(frame, len(functions) + 1)
        mapping = libraries.setdefault(_library(frame), len(libraries) + 1)
        profile.location.add(id=id, mapping_id=mapping, line=[{"function_id": function, "line": line}])
    for frame, id in functions.items():
        source = _index(strings, "" if _library(frame) else frame.file or "")
        profile.function.add(id=id, name=_index(strings, frame.name), filename=source, start_line=frame.line)
    for library, id in libraries.items():
        # Without `has_functions`, pprof looks for a binary to take the names from.
        profile.mapping.add(id=id, filename=_index(strings, library), has_functions=True)


def _library(frame: Frame) -> str:
    return frame.file if frame.kind == "native" and frame.file else ""


def _profile_class() -> Any:
    """Made here, because generated code is tied to a version of protobuf, which the user's packages pin."""
    file = descriptor_pb2.FileDescriptorProto(name="profile.proto", package="pprof", syntax="proto3")
    for message, fields in _MESSAGES.items():
        described = file.message_type.add(name=message)
        for number, declaration in fields.items():
            kind, name = declaration.lstrip("*").split()
            label = "LABEL_REPEATED" if declaration.startswith("*") else "LABEL_OPTIONAL"
            nested = {"type": "TYPE_MESSAGE", "type_name": f".pprof.{kind}"}
            typed = nested if kind in _MESSAGES else {"type": f"TYPE_{kind.upper()}"}
            described.field.add(name=name, number=number, label=label, **typed)
    return message_factory.GetMessages([file])["pprof.Profile"]
