"""Seeded random input against slow, plain oracles. PROFLENS_FUZZ multiplies the number of cases."""

import json
import os
import random

import numpy as np
from tracing import load, operators, span

from proflens.analysis.memory.curves import Curve, thinned
from proflens.importers.trace.splitter import Splitter
from proflens.model.nesting import covered, parents_of, union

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
