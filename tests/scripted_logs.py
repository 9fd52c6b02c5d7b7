"""Logs whose samples a test dictates. A tick is a nanosecond."""

import json
import struct
import zlib
from collections import defaultdict

from proflens.model.rows import STATES
from proflens.model.samples import CATEGORIES
from proflens.storage.job_logs import read_job_files
from proflens.storage.log_format import COMMIT, HEADER
from proflens.storage.log_reader import read_log

START = 5000
_KINDS = {int: "i8", bool: "i8", float: "f8", str: "text", bytes: "bytes"}


def zeros(names):
    return dict.fromkeys(names.split(), 0)


class ScriptedLog:
    """A stack is written as frames with spaces between, the outermost first.

    `main:3` is the user's function and its line, and `json/decoder.decode:9` a library's. `[step]` is a
    range, and `!import` and `!compile` are those frames.
    """

    def __init__(self, *measures, name="main", parent=None, started_ns=1, forked=False, ending=None):
        measures = measures or ("samples",)
        self.tables, self._ids = defaultdict(list), {}
        self.summary = zeros("overhead peak_rss arena_refills last_line ticks cpu_ns cores") | {
            "stopped": 1,
            "start": START,
            "end": START + 10**6,
            "ns_per_tick": 1.0,
            "traces_lines": bool({"lines", "memory"} & set(measures)),
            "traces_calls": bool({"calls", "memory"} & set(measures)),
        }
        self.summary |= zeros("calls_past_node_cap calls_past_event_cap dropped_memory_events")
        process = {"pid": started_ns, "host": "host", "role": "main", "command": name, "python": "3"}
        self.facts = {
            "process": process | {"measures": measures, "started_ns": started_ns},
            "lineage": {"name": name, "parent": parent, "rank": None, "forked": forked},
            "ending": (ending or "exit", 0),
        }
        self._id("sources", path="/app/main.py", found=True, size=0, checksum=0, content=b"")

    def _id(self, table, defaults=(), **key):
        name = (table, *key.values())
        if name not in self._ids:
            self.tables[table].append(dict(defaults) | key)
            self._ids[name] = len(self.tables[table])
        return self._ids[name]

    def label(self, frame):
        name, category, file = frame.partition(":")[0], "user", "/app/main.py"
        if frame[0] in "[!":
            name, category, file = name.strip("[]!"), "range" if frame[0] == "[" else frame[1:], ""
        elif "/" in name:
            module, _, name = name.strip("/").rpartition(".")
            category, file = "library", f"/usr/lib/python3.11/{module}.py"
        kinds = {"kind": category == "range", "library": category == "library"}
        return self._id("labels", kinds, category=CATEGORIES.index(category), line=1, name=name, file=file)

    def line(self, frame, **figures):
        totals = zeros("calls time overhead")
        function = self._id("functions", totals, label=self.label(frame), source=1, first_line=1, last_line=1)
        totals = zeros("hits time overhead self_correction self_overhead_correction wait")
        id = self._id("lines", totals | {"function": function}, number=int(frame.partition(":")[2]))
        self.tables["lines"][id - 1] |= figures
        return id

    def node(self, stack, /, **figures):
        totals = zeros("scope count self overhead wait laps_samples laps_sum laps_min laps_max laps_squares")
        id = self._id("nodes", totals, parent=0, label=0)
        self._id("threads", root=id, name="MainThread")
        for frame in stack.split():
            id = self._id("nodes", totals, parent=id, label=self.label(frame))
        self.tables["nodes"][id - 1] |= figures
        return id

    def lap(self, stack, time, /, **figures):
        return self.node(
            stack, count=1, laps_samples=1, laps_sum=time, laps_min=time, laps_max=time, **figures
        )

    def stack(self, stack):
        frames = stack.split()
        id = self._id("stacks", parent=0, label=0, number=0, line=0, node=self.node(""))
        for depth, frame in enumerate(frames, 1):
            line = self.line(frame) if frame[0] not in "[!" and "/" not in frame else 0
            node = 0 if self.summary["traces_calls"] else self.node(" ".join(frames[:depth]))
            number = int(frame.partition(":")[2] or 0)
            id = self._id("stacks", parent=id, label=self.label(frame), number=number, line=line, node=node)
        return id

    def sample(self, stack, time, state="python", critical=None, samples=1, during=(0, 1000)):
        self.summary["ticks"] += samples
        row = {
            "bucket": self._id("buckets", start=START + during[0], end=START + during[1]) - 1,
            "stack": self.stack(stack),
            "node": self.node(stack),
            "state": (*STATES, "child").index(state),
        }
        critical = time if critical is None else critical
        self.tables["samples"].append(row | {"samples": samples, "time": time, "critical": critical})

    def native_sample(self, frame, count, library=None, offset=0, holds_gil=True):
        site = {"label": self.label(frame), "number": int(frame.partition(":")[2]), "holds_gil": holds_gil}
        id = self._id("libraries", path=str(library)) if library else 0
        self.tables["native_samples"].append(site | {"library": id, "offset": offset, "count": count})

    def encode(self):
        facts = [{"key": key, "value": json.dumps(value).encode()} for key, value in self.facts.items()]
        tables = self.tables | {"summary": [self.summary], "metadata": facts}
        payloads = [_table(name, rows) for name, rows in tables.items() if rows] + [COMMIT + b"\n"]
        return HEADER + b"".join(struct.pack("<II", len(part), zlib.crc32(part)) + part for part in payloads)

    def read(self):
        return read_log(self.encode())


def _table(name, rows):
    columns = " ".join(f"{column}:{_KINDS[type(value)]}" for column, value in rows[0].items())
    cells, texts = [], []
    for value in (row[column] for row in rows for column in rows[0]):
        if isinstance(value, str | bytes):
            texts.append(value.encode() if isinstance(value, str) else value)
            cells.append(struct.pack("<I", len(texts[-1])))
        else:
            cells.append(struct.pack("<d" if isinstance(value, float) else "<q", value))
    return b"".join([f"replace {name} {columns}\n".encode(), struct.pack("<I", len(rows)), *cells, *texts])


def read_job(*logs):
    tables = read_job_files((f"host@{n}.log", log.encode()) for n, log in enumerate(logs, 1))
    assert not tables.notices
    return tables
