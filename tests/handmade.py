"""Profiles with known figures, for the tests of storage and reports."""

import io

import numpy as np

from proflens.model import evidence, rows, streams
from proflens.model.builder import Builder
from proflens.reporters import write_report

MS, MIB = 10**6, 2**20
FILE = "/project/job.py"
SOURCE = """\
import numpy as np


def smooth(grid, weights):
    padded = np.pad(grid, 1)
    for weight in weights:
        grid = (grid + padded[1:-1, 1:-1] * weight).astype(np.float32, casting="same_kind")
    return grid


def main():
    grid = np.ones((4096, 4096))
    smooth(grid, range(10))


main()
"""


def line(number, function, first, **fields):
    defaults = {"process": 0, "file": FILE, "hits": 1}
    if "source" not in fields:
        defaults["source"] = SOURCE.split("\n")[number - 1]
    return rows.Line(line=number, function=function, function_line=first, **defaults | fields)


def call(id, parent, name, **fields):
    defaults = {"process": 0, "thread": "MainThread", "kind": "function", "count": 1}
    return rows.Call(id=id, parent=parent, name=name, **defaults | fields)


def spread(*values, unit="ns"):
    return rows.Stats(len(values), sum(values), min(values), max(values), sum(v * v for v in values), unit)


def ram(rise, net=0):
    return {"cpu": rows.Memory(2 * rise * MIB, net * MIB, (448 + rise) * MIB, rise * MIB)}


def events(*found, process=0):
    """Each is (serial, parent, call, start_ns, time_ns, resumed)."""
    names = ("serial", "parent", "call", "start_ns", "time_ns", "resumed")
    columns = np.array(found, np.int64).reshape(-1, 6).T
    return streams.CallEvents(process=process, **dict(zip(names, columns, strict=True)))


def built(*found, **process):
    builder = Builder()
    builder.add_process(**process)
    builder.extend(found)
    return builder.build()


def job(**process):
    """One second, net: 100 ms of imports, and 600 ms and the peak of 1 GiB in line 7."""

    def timed(number, function, first, ms, self_ms, memory, hits=1, overhead=0):
        times = {"time_ns": (ms + overhead) * MS, "overhead_ns": overhead * MS}
        own = overhead if ms == self_ms else 0
        times |= {"self_ns": (self_ms + own) * MS, "self_overhead_ns": own * MS}
        return line(number, function, first, hits=hits, memory=memory, **times)

    def function(name, first, last, ms, memory):
        times = {"time_ns": (ms + 700) * MS, "overhead_ns": 700 * MS}
        where = {"file": FILE, "first_line": first, "last_line": last}
        return rows.Function(process=0, name=name, calls=1, memory=memory, **where, **times)

    return built(
        rows.Source(FILE, SOURCE),
        function("<module>", 1, 16, 1000, ram(832)),
        function("smooth", 4, 8, 800, ram(704, 64)),
        function("main", 11, 13, 900, ram(832)),
        timed(1, "<module>", 1, 100, 100, ram(8, 8)),
        timed(5, "smooth", 4, 200, 200, ram(128, 128)),
        timed(6, "smooth", 4, 0, 0, ram(0), hits=11, overhead=700),
        timed(7, "smooth", 4, 600, 600, ram(576), hits=10),
        timed(8, "smooth", 4, 0, 0, ram(0)),
        timed(12, "main", 11, 100, 100, ram(128, 128)),
        timed(13, "main", 11, 800, 0, ram(704), overhead=700),
        timed(16, "<module>", 1, 900, 0, ram(832), overhead=700),
        call(1, None, "main", file=FILE, line=11, time_ns=900 * MS, self_ns=100 * MS),
        call(2, 1, "smooth", file=FILE, line=4, time_ns=800 * MS, self_ns=800 * MS, laps=spread(800 * MS)),
        rows.Peak(process=0, device="cpu", bytes=2**30, at_ns=500 * MS, file=FILE, line=7),
        rows.Block(process=0, device="cpu", bytes=128 * MIB, file=FILE, line=12),
        rows.Block(process=0, device="cpu", bytes=576 * MIB, file=FILE, line=7, shape=(4096, 4096)),
        **{"pid": 41, "command": "job.py", "wall_ns": 1700 * MS, "overhead_ns": 700 * MS} | process,
    )


def leak_with_backticks():
    place, holder = ("/project/`a` `job.py", 1), "kept['a`b']"
    loop = {"loop": place, "loop_kind": "loop", "steps": 50, "bytes": MIB, "allocations": ((*place, MIB),)}
    held = {"retained": place, "variable": "kept", "holder": holder, "path": f"{holder}[0]"}
    return built(
        line(1, "<module>", 1, file=place[0], source=f"{holder}.append(x)  # see `x`", hits=50),
        evidence.Growth(process=0, device="cpu", signal="blocks", verdict="leak", **loop, **held),
        rows.Peak(process=0, device="cpu", bytes=50 * MIB),
    )


def together(*profiles):
    builder = Builder()
    for tables in profiles:
        builder.include(tables)
    return builder.build()


def report(tables, view="summary", format="text"):
    stream = io.StringIO()
    write_report(tables, stream, view=view, format=format)
    return stream.getvalue()


def row_with(text, phrase):
    """The words of the first line that holds `phrase`, one space apart."""
    return " ".join(next(line for line in text.splitlines() if phrase in line).split())
