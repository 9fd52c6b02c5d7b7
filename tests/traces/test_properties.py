"""Seeded random input against slow, plain oracles. PROFLENS_FUZZ multiplies the number of cases."""

import gzip
import io
import json
import os
import pickle
import random

import numpy as np
import pytest
from tracing import EVENTS, annotation, launch, load, notices, operators, span, text_of

from proflens import ProflensError
from proflens.analysis.memory.curves import Curve, thinned
from proflens.importers.trace.splitter import Splitter
from proflens.model.nesting import covered, parents_of, union
from proflens.reporters import write_report

SCALE = int(os.environ.get("PROFLENS_FUZZ", "1"))
AWKWARD = [
    "}",
    "{",
    "]",
    "[",
    ",",
    '"',
    "\\",
    ":",
    " ",
    "\n",
    "é",
    "😀",
    '},{"ph":',
    '"traceEvents":[',
    "N/A ",
    "x",
]


def cases(number):
    return (random.Random(seed) for seed in range(number * SCALE))


def awkward_text(rng):
    return "".join(rng.choices(AWKWARD, k=rng.randrange(1, 6)))


def awkward_value(rng, depth=3):
    match rng.randrange(4 if depth else 2):
        case 0:
            return rng.choice([None, True, -1.5e-7, 12])
        case 1:
            return awkward_text(rng)
        case 2:
            return [awkward_value(rng, depth - 1) for _ in range(rng.randrange(4))]
    return {
        rng.choice(["ph", "k", awkward_text(rng)]): awkward_value(rng, depth - 1)
        for _ in range(rng.randrange(3))
    }


def test_valid_json_is_split_as_the_json_module_reads_it():
    for rng in cases(400):
        events = [
            span(awkward_text(rng), n, 1, x=awkward_value(rng)) | {"y": awkward_value(rng)}
            for n in range(rng.randrange(8))
        ]
        content = rng.choice(
            [events, {"a": awkward_value(rng), "traceEvents": events, "z": awkward_value(rng)}]
        )
        text = json.dumps(content, indent=rng.choice([None, 0, 2]), ensure_ascii=rng.random() < 0.5).encode()
        size = rng.choice([1, 7, 100, 10_000])
        splitter = Splitter((text[at : at + size] for at in range(0, len(text), size)), "x")
        found = [(event.name, event.ts) for batch in splitter.batches() for event in batch.events]
        assert found == [(event["name"], event["ts"]) for event in events], text
        assert (splitter.closed, splitter.header_lost, splitter.repaired, splitter.skipped) == (
            True,
            False,
            0,
            0,
        ), text


def mutated(rng, data):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 8])):
        at, other = rng.randrange(len(data)), rng.randrange(len(data))
        insert = [
            rng.randbytes(1),
            rng.choice(AWKWARD).encode(),
            data[other : other + 30],
            b"9" * rng.randrange(20),
            b"-",
        ]
        data[at : at + rng.choice([0, 1, 1, 20])] = rng.choice(insert)
    return bytes(data)


def seeds():
    segment = {"total_size": 900, "blocks": [{"size": 512, "state": "active_allocated", "frames": []}]}
    frames = [{"filename": "a.py", "line": 1, "name": "f"}]
    actions = ["segment_alloc", "alloc", "oom", "free_completed"]
    history = [
        {"action": a, "addr": 8, "size": 300, "time_us": 70_000 + n, "frames": frames}
        for n, a in enumerate(actions)
    ]
    marks = [{"name": "r", "stage": stage, "time_us": 70_001} for stage in ("START", "END")]
    events = [*EVENTS, annotation("ProfilerStep#1", 90, 100), span("a.py(1): f", 95, 90, "python_function")]
    events += [
        annotation("nccl:x", 150, 5, Input_Dims=[[3]], Input_type=["int"]),
        *launch("ncclKernel_A", 151, 160, 9, 1),
    ]
    text = text_of(events, None).encode()
    snapshot = {"segments": [segment], "device_traces": [history], "external_annotations": marks}
    return {"json": text, "gzip": gzip.compress(text, mtime=0), "pickle": pickle.dumps(snapshot, 4)}


@pytest.mark.parametrize("kind", seeds())
@pytest.mark.filterwarnings("error")
def test_damage_gives_a_profile_or_one_line(tmp_path, kind):
    seed, opened = seeds()[kind], 0
    for rng in cases(60 if kind == "json" else 200):
        try:
            profile = load(tmp_path, mutated(rng, seed))
        except ProflensError as error:
            assert "trace.json" in str(error)
            continue
        opened += 1
        assert "could not be worked out" not in notices(profile)
        assert all(row["self_ns"] >= 0 for row in operators(profile).values())
        for view in ("summary", "memory"):
            write_report(profile._tables, io.StringIO(), view=view)
        if profile._tables.memory_events:
            json.dumps(
                [profile.memory_curve(), profile.memory_events(), profile.memory_stats()], allow_nan=False
            )
    assert opened


def random_intervals(rng):
    starts = [rng.randrange(20) for _ in range(rng.randrange(12))]
    return sorted(((start, start + rng.randrange(10)) for start in starts), key=lambda s: (s[0], -s[1]))


def columns(intervals):
    return np.array(intervals, np.int64).reshape(-1, 2).T


def test_parents_and_coverage_of_any_intervals():
    for rng in cases(300):
        intervals = random_intervals(rng)
        holders = [
            [n for n, (_, e) in enumerate(intervals[:row]) if start < e and end <= e]
            for row, (start, end) in enumerate(intervals)
        ]
        parents = parents_of(*columns(intervals), np.zeros(len(intervals), np.int32))
        assert parents.tolist() == [max(found, default=-1) for found in holders]
        inside = {instant for start, end in intervals for instant in range(start, end)}
        asked = random_intervals(rng)
        expected = sum(len(inside.intersection(range(*stretch))) for stretch in asked)
        assert covered(union(*columns(intervals)), *columns(asked)).sum() == expected


def test_self_time_is_what_no_child_covers(tmp_path):
    for rng in cases(60):
        intervals = [(0, 40), *random_intervals(rng)]
        rows = operators(
            load(tmp_path, [span(f"{n}", start, end - start) for n, (start, end) in enumerate(intervals)])
        )
        inside = {instant for start, end in intervals[1:] for instant in range(start, end)}
        assert rows["0"]["self_ns"] == (40 - len(inside)) * 1000
        assert all(0 <= row["self_ns"] <= row["time_ns"] for row in rows.values())


def test_thinning_keeps_both_extremes():
    for seed in range(20):
        rng = np.random.default_rng(seed)
        time, allocated, reserved = (
            np.sort(rng.integers(10**9, size=5000)),
            *rng.integers(10**12, size=(2, 5000)),
        )
        curve = thinned(
            Curve(process=0, device="cpu", time_ns=time, allocated=allocated, reserved=reserved), 50
        )
        assert len(curve.time_ns) <= 5 * 50 + 1
        assert (curve.allocated.min(), curve.allocated.max()) == (allocated.min(), allocated.max())
        assert curve.time_ns[curve.allocated.argmax()] == time[allocated.argmax()]
        assert (curve.reserved.max(), curve.allocated[-1]) == (reserved.max(), allocated[-1])
