"""Each reader as a function of any bytes, which raises only if the product is at fault; and seeds for it.

What a reader accepts is also reported and exported, since the damage may only show there.
"""

import gzip
import io
import json
import pickle
import sqlite3
import struct
import zlib
from collections.abc import Callable
from contextlib import closing, suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from tracing import EVENTS, annotation, launch, span, text_of

import proflens
from proflens import ProflensError, exporters, reporters, views
from proflens.recorder.lifecycle import Recorder
from proflens.recorder.request import Request
from proflens.storage import log_format
from proflens.storage.job_logs import read_job_files

KEPT = Path(__file__).parent / "compatibility" / "format-2"
PROFILES = ["sampled", "timeline", "training", "constructed_gpu_trace", "killed", "ranks"]
VALUES = [
    None,
    0,
    1,
    -1,
    2,
    10**6,
    -(10**9),
    2**62,
    -(2**63),
    1.5,
    "",
    "x",
    "cpu",
    "[]",
    "{}",
    '{"x":-1}',
    "[[1]]",
]


class Reader(NamedTuple):
    seeds: Callable[[], list[bytes]]
    read: Callable[[bytes, Path], bool]  # whether the input was accepted


def mutated(rng, data):
    """Bytes change in place, or pieces come and go."""
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 8])):
        at, other = rng.randrange(len(data) + 1), rng.randrange(len(data) + 1)
        pieces = [rng.randbytes(1), bytes([rng.choice(b'{}[],:"\\-(#\0\xff')]), data[other : other + 30]]
        piece = rng.choice([*pieces, b"9" * rng.randrange(20)])
        data[at : at + rng.choice([0, len(piece), len(piece), len(piece), 20])] = piece
    return bytes(data)


def show(tables, data, folder):
    """The JSON report and one other output, which the input picks."""
    assert not [notice for notice in tables.notices if "could not be worked out" in notice]
    reporters.write_report(tables, io.StringIO(), format="json")
    if tables.memory_events:
        profile = proflens.Profile(tables)
        with suppress(ProflensError):
            json.dumps(
                [profile.memory_curve(), profile.memory_events(), profile.memory_stats()], allow_nan=False
            )
    choices = [*views.VIEWS, "html", *exporters.EXPORTS]
    choice = choices[zlib.crc32(data) % len(choices)]
    with suppress(ProflensError):
        if choice in exporters.EXPORTS:
            exporters.export(tables, choice, folder / "export")
        else:
            option = {"format": "html"} if choice == "html" else {"view": choice}
            reporters.write_report(tables, io.StringIO(), **option)


def read_file(data, folder):
    (folder / "input").write_bytes(data)
    try:
        tables = proflens.load(folder / "input")._tables
    except ProflensError as error:
        assert "input" in str(error)
        return False
    assert all(row.self_ns >= 0 for row in tables.operators) or data.startswith(b"SQLite")
    show(tables, data, folder)
    return True


def trace_seeds():
    events = [*EVENTS, annotation("ProfilerStep#1", 90, 100), span("a.py(1): f", 95, 90, "python_function")]
    events += [annotation("nccl:x", 150, 5, Input_Dims=[[3]], Input_type=["int"])]
    events += [
        *launch("ncclKernel_A", 151, 160, 9, 1),
        *launch("gemm", 136, 140, 9, 2, call="hipLaunchKernel"),
    ]
    events += [
        span("cudaStreamSynchronize", 141, 9, "cuda_runtime"),
        annotation("enumerate(DataLoader)#", 90, 9),
    ]
    text = text_of(events, None).encode()
    return [text, gzip.compress(text, mtime=0)]


def snapshot_seeds():
    segment = {"total_size": 900, "blocks": [{"size": 512, "state": "active_allocated", "frames": []}]}
    frames = [{"filename": "a.py", "line": 1, "name": "f"}]
    history = [
        {"action": action, "addr": 8, "size": 300, "time_us": 70_000 + n, "frames": frames}
        for n, action in enumerate(["segment_alloc", "alloc", "oom", "free_completed"])
    ]
    marks = [{"name": "r", "stage": stage, "time_us": 70_001} for stage in ("START", "END")]
    return [
        pickle.dumps({"segments": [segment], "device_traces": [history], "external_annotations": marks}, 4)
    ]


def log_seeds():
    program = compile("kept = [bytearray(10**6) for _ in range(9)]\nsum(range(10**6))", "<fuzzed>", "exec")
    logs = []
    for request in (Request(), Request(timeline=True)):
        recorder = Recorder(request)
        with proflens.Range("work"):
            exec(program, {"__name__": "__main__"})
        logs.append(bytes(recorder.stop()[0][1]))
    return logs


def read_log(data, folder):
    """With its checksums mended, or no damage would get past them."""
    log, at = bytearray(data), len(log_format.HEADER)
    while at + 8 <= len(log):
        end = at + 8 + struct.unpack_from("<I", log, at)[0]
        struct.pack_into("<I", log, at + 4, zlib.crc32(log[at + 8 : end]))
        at = end
    if (tables := read_job_files([("host@1.log", log)])).processes:
        show(tables, data, folder)
    return bool(tables.processes)


def read_profile(data, folder):
    """Each five bytes are one edit of a kept profile. Random bytes would only meet SQLite's own checks."""
    path = folder / "edited"
    path.write_bytes((KEPT / f"{PROFILES[sum(data[:1]) % len(PROFILES)]}.proflens").read_bytes())
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF")
        names = [name for (name,) in database.execute("SELECT name FROM sqlite_master")]
        names = [name for name in names if database.execute(f'SELECT 1 FROM "{name}"').fetchone()]
        for table, column, row, value, how in zip(*[iter(data[1:41])] * 5, strict=False):
            name = names[table % len(names)]
            columns = [info[1] for info in database.execute(f'PRAGMA table_info("{name}")')]
            rows = f'rowid % (SELECT count(*) FROM "{name}") = {row} % (SELECT count(*) FROM "{name}")'
            edit = f'UPDATE "{name}" SET "{columns[column % len(columns)]}" = ?'
            with suppress(sqlite3.IntegrityError):
                if how % 8 == 0:
                    database.execute(f'DELETE FROM "{name}" WHERE {rows}')
                else:
                    database.execute(
                        edit if how % 2 else f"{edit} WHERE {rows}", [VALUES[value % len(VALUES)]]
                    )
    return read_file(path.read_bytes(), folder)


@cache
def _model():
    return proflens.load(KEPT / "training.proflens")


def read_selector(data, folder):
    with suppress(ProflensError):
        return bool(_model().css(data.decode(errors="surrogateescape")))
    return False


READERS = {
    "log": Reader(log_seeds, read_log),
    "profile": Reader(lambda: [bytes([n, *range(n + 1, n + 6)]) for n in range(len(PROFILES))], read_profile),
    "trace": Reader(trace_seeds, read_file),
    "snapshot": Reader(snapshot_seeds, read_file),
    "selector": Reader(
        lambda: [b"Sequential > Linear:not(#0, ReLU), #a.b*", b"* Linear; #0 *", b"a[b='('], c"],
        read_selector,
    ),
}
