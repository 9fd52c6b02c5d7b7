"""The program of `handmade.job` as the sampler would see it, with known figures."""

import numpy as np
from handmade import FILE, MIB, MS, SOURCE, built, call, line, ram

from proflens.model import rows
from proflens.model.samples import NativeTime, Samples, Stacks
from proflens.model.streams import ABSENT

PAD = "/env/site-packages/numpy/lib/arraypad.py"
QUEUE = "/env/lib/queue.py"
UMATH = "/env/site-packages/numpy/_multiarray_umath.so"

FUNCTIONS = (
    ("thread", "MainThread", "", 0),
    ("user", "<module>", FILE, 1),
    ("import", "import numpy", "", 0),
    ("user", "main", FILE, 11),
    ("user", "smooth", FILE, 4),
    ("library", "pad", PAD, 500),
    ("thread", "feeder", "", 0),
    ("library", "Queue.get", QUEUE, 150),
)
STACKS = (  # parent, function, line and call
    (-1, 0, 0, ABSENT),
    (0, 1, 1, 1),
    (1, 2, 0, 2),
    (0, 1, 16, 1),
    (3, 3, 12, 3),
    (3, 3, 13, 3),
    (5, 4, 5, 4),
    (6, 5, 512, 5),
    (5, 4, 7, 4),
    (5, 4, 8, 4),
    (-1, 6, 0, ABSENT),
    (10, 7, 171, 6),
)
BUCKETS = {  # by start and end, the milliseconds of each stack and state
    (0, 500): [(2, "python", 100), (4, "io", 100), (7, "native", 200), (8, "native", 100), (11, "lock", 500)],
    (500, 1000): [(8, "native", 350), (8, "python", 148), (9, "python", 2), (11, "lock", 500)],
}


def columns(names, found):
    return dict(zip(names.split(), np.array(found, np.int64).T, strict=True))


def sampled(functions=FUNCTIONS, **process):
    """One second, with a sample each millisecond. A second thread is parked throughout."""

    def figures(ms, states):
        states = {state: part * MS for state, part in states.items()}
        return {"samples": ms, "time_ns": ms * MS, "self_ns": sum(states.values()), "states": states}

    def seen(number, function, first, ms, memory, **states):
        own = sum(states.values()) * MS
        parts = {"work_ns": own * (number != 1), "import_ns": own * (number == 1), "compile_ns": 0}
        found = figures(ms, states) | (parts if own else {})
        return line(number, function, first, hits=None, memory=memory, **found)

    def node(id, parent, function, ms, thread="MainThread", **states):
        category, name, file, first = functions[function]
        where = {"file": file or None, "line": first or None, "library": category != "user"}
        return call(id, parent, name, thread=thread, count=None, **where, **figures(ms, states))

    def function(name, first, last, ms, memory):
        where = {"file": FILE, "first_line": first, "last_line": last}
        return rows.Function(process=0, name=name, calls=None, time_ns=ms * MS, memory=memory, **where)

    samples = [
        (start * MS, end * MS, stack, rows.STATES.index(state), ms, ms * MS, ms * MS * (state != "lock"))
        for (start, end), found in BUCKETS.items()
        for stack, state, ms in found
    ]
    facts = {"pid": 41, "command": "job.py", "measures": ("ranges", "samples"), "samples": 1000}
    return built(
        rows.Source(FILE, SOURCE),
        function("<module>", 1, 16, 1000, ram(832)),
        function("smooth", 4, 8, 800, ram(704, 64)),
        function("main", 11, 13, 900, ram(832)),
        seen(1, "<module>", 1, 100, ram(8, 8), python=100),
        seen(5, "smooth", 4, 200, ram(128, 128), native=200),
        seen(7, "smooth", 4, 598, ram(576), python=148, native=450),
        seen(8, "smooth", 4, 2, {}, python=2),
        seen(12, "main", 11, 100, ram(128, 128), io=100),
        seen(13, "main", 11, 800, ram(704)),
        seen(16, "<module>", 1, 900, ram(832)),
        node(1, None, 1, 1000),
        node(2, 1, 2, 100, python=100),
        node(3, 1, 3, 900, io=100),
        node(4, 3, 4, 800, python=150, native=450),
        node(5, 4, 5, 200, native=200),
        node(6, None, 7, 1000, "feeder", lock=1000),
        Stacks(process=0, functions=functions, **columns("parent function line call", STACKS)),
        Samples(process=0, **columns("start_ns end_ns stack state samples time_ns critical_ns", samples)),
        NativeTime(process=0, stack=8, library=UMATH, function="DOUBLE_multiply", time_ns=300 * MS),
        NativeTime(process=0, stack=8, library=UMATH, time_ns=100 * MS),
        rows.Peak(process=0, device="cpu", bytes=2**30, at_ns=500 * MS, file=FILE, line=7),
        rows.Block(process=0, device="cpu", bytes=576 * MIB, file=FILE, line=7, shape=(4096, 4096)),
        **facts | {"wall_ns": 1000 * MS, "cpu_ns": 900 * MS, "cores": 2} | process,
    )
