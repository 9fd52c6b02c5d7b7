"""Exports of a sampled profile with known figures."""

import dataclasses
import gzip
import json
import random
import re
from collections import Counter, defaultdict

import handmade
import numpy as np
import pytest
from handmade import FILE, MS
from sampled_job import FUNCTIONS, PAD, STACKS, columns, sampled

import proflens
from proflens.cli import main
from proflens.model.samples import Samples

TO_SMOOTH = f"MainThread;<module> ({FILE}:16);main ({FILE}:13);smooth"


def folded(file):
    return {stack: int(ns) for stack, _, ns in (row.rpartition(" ") for row in file.read_text().splitlines())}


def test_folded_stacks_have_lines_and_native_functions_and_no_parked_thread(export):
    assert folded(export(sampled(), "folded")) == {
        f"MainThread;<module> ({FILE}:1);import numpy": 100 * MS,
        f"MainThread;<module> ({FILE}:16);main ({FILE}:12)": 100 * MS,
        f"{TO_SMOOTH} ({FILE}:5);pad ({PAD}:512)": 200 * MS,
        f"{TO_SMOOTH} ({FILE}:7)": 198 * MS,
        f"{TO_SMOOTH} ({FILE}:7);DOUBLE_multiply (_multiarray_umath.so)": 300 * MS,
        f"{TO_SMOOTH} ({FILE}:7);[_multiarray_umath.so]": 100 * MS,
        f"{TO_SMOOTH} ({FILE}:8)": 2 * MS,
    }


def test_folded_stacks_of_a_job_that_only_waited(export):
    tables = sampled()
    parked = dataclasses.replace(tables.samples[0], critical_ns=0 * tables.samples[0].critical_ns)
    assert sum(folded(export(dataclasses.replace(tables, samples=(parked,)), "folded")).values()) == 2000 * MS


def test_folded_stacks_of_traced_calls_and_of_two_roles(export):
    found = folded(export(handmade.together(handmade.job(), sampled(role="worker")), "folded"))
    assert found[f"MainThread (main);main ({FILE}:11)"] == 100 * MS
    assert found[f"MainThread (main);main ({FILE}:11);smooth ({FILE}:4)"] == 800 * MS
    assert sum(ns for stack, ns in found.items() if stack.startswith("MainThread (worker);")) == 1000 * MS


def test_a_name_cannot_split_a_folded_stack_or_pass_for_a_weight(export):
    functions = (*FUNCTIONS[:2], ("range", "a;b\nepoch 3", "", 0), *FUNCTIONS[3:])
    found = folded(export(sampled(functions), "folded"))
    assert found[rf"MainThread;<module> ({FILE}:1);a\x3bb\nepoch_3"] == 100 * MS


def varints(data):
    value = shift = 0
    for byte in data:
        value, shift = value | (byte & 127) << shift, shift + 7
        if byte < 128:
            yield value
            value = shift = 0


def message(data):
    """The wire format, read without protobuf and without the exporter's schema: values by field number."""
    fields, data = defaultdict(list), iter(data)
    for key in varints(data):
        value = next(varints(data))
        fields[key >> 3].append(value if key & 7 == 0 else bytes(next(data) for _ in range(value)))
    return fields


def pprof(file):
    """The default figure, and a row for each sample."""
    profile = message(gzip.decompress(file.read_bytes()))
    strings = [string.decode() for string in profile[6]]
    assert strings[0] == ""
    functions = {f[1][0]: (strings[f[2][0]], strings[sum(f[4])]) for f in map(message, profile[5])}
    lines = {location[1][0]: message(location[4][0]) for location in map(message, profile[4])}
    places = {id: (*functions[line[1][0]], sum(line[2])) for id, line in lines.items()}
    kinds = [f"{strings[kind[1][0]]}/{strings[kind[2][0]]}" for kind in map(message, profile[1])]
    return strings[profile[14][0]], [
        {
            "stack": [places[id] for id in varints(sample[1][0])],
            **dict(zip(kinds, varints(sample[2][0]), strict=True)),
            **{strings[tag[1][0]]: strings[sum(tag[2])] or sum(tag[3]) for tag in map(message, sample[3])},
        }
        for sample in map(message, profile[2])
    ]


@pytest.mark.parametrize("name", ["job.pprof", "job.pb.gz"])
def test_pprof_has_every_thread_and_state(export, name):
    default, rows = pprof(export(sampled(rank=0), "pprof", name=name))
    assert default == "critical"
    callers = [("smooth", FILE, 7), ("main", FILE, 13), ("<module>", FILE, 16)]
    assert {
        "stack": [("DOUBLE_multiply", "", 0), *callers],
        "samples/count": 300,
        "wall/nanoseconds": 300 * MS,
        "critical/nanoseconds": 300 * MS,
        "thread": "MainThread",
        "role": "main",
        "state": "native",
        "rank": 0,
    } in rows
    states = Counter()
    for row in rows:
        states[row["thread"], row["state"]] += row["wall/nanoseconds"] // MS
    main_thread = {("MainThread", "python"): 250, ("MainThread", "io"): 100, ("MainThread", "native"): 650}
    assert states == {**main_thread, ("feeder", "lock"): 1000}
    assert sum(row["samples/count"] for row in rows) == 2000
    assert sum(row["critical/nanoseconds"] for row in rows) == 1000 * MS


def test_pprof_of_traced_calls_has_only_their_time(export):
    default, rows = pprof(export(handmade.job(), "pprof"))
    stack = [("smooth", FILE, 4), ("main", FILE, 11)]
    assert (default, len(rows)) == ("wall", 2)
    assert rows[1] == {"stack": stack, "wall/nanoseconds": 800 * MS, "thread": "MainThread", "role": "main"}


def perfetto(file):
    events = json.loads(file.read_text())["traceEvents"]
    threads = {event["tid"]: event["args"]["name"] for event in events if event["name"] == "thread_name"}
    return [(threads[e["tid"]], e["name"], e["ts"] / 1000, e["dur"] / 1000) for e in events if e["ph"] == "X"]


def test_perfetto_joins_a_frame_over_buckets(export):
    assert perfetto(export(sampled(), "perfetto")) == [
        ("MainThread (sampled)", "<module>", 0, 1000),
        ("MainThread (sampled)", "import numpy", 0, 100),
        ("MainThread (sampled)", "main", 100, 900),
        ("MainThread (sampled)", "[io]", 100, 100),
        ("MainThread (sampled)", "smooth", 200, 800),
        ("MainThread (sampled)", "pad", 200, 200),
        ("feeder (sampled)", "Queue.get", 0, 1000),
        ("feeder (sampled)", "[lock]", 0, 1000),
    ]


def test_any_samples_nest_and_keep_their_time(export):
    rng, rows, expected = random.Random(3), [], Counter()
    for start in range(0, 4000 * MS, 100 * MS):
        for stack in rng.sample(range(1, 10), rng.randrange(6)):
            ms = rng.randrange(1, 21)
            rows.append((start, start + 100 * MS, stack, rng.randrange(9), 1, ms * MS, 0))
            while stack:
                expected[FUNCTIONS[STACKS[stack][1]][1]] += ms
                stack = STACKS[stack][0]
    samples = Samples(process=0, **columns("start_ns end_ns stack state samples time_ns critical_ns", rows))
    slices = perfetto(export(dataclasses.replace(sampled(), samples=(samples,)), "perfetto"))
    assert {thread for thread, *_ in slices} == {"MainThread (sampled)"}
    assert {name: sum(row[3] for row in slices if row[1] == name) for name in expected} == expected


def test_a_real_recording_exports_its_waits(sandbox, export):
    sandbox.run("import time\ndef nap():\n    time.sleep(0.3)\nnap()")
    profile = proflens.load(sandbox.folder / "program.proflens")
    (line,) = (row for row in profile.to_dict()["lines"] if row["line"] == 3)
    rows = [row for row in pprof(export(profile, "pprof"))[1] if row["stack"][0][::2] == ("nap", 3)]
    asleep = sum(row["wall/nanoseconds"] for row in rows if row["state"] == "sleep")
    assert asleep == line["states"]["sleep"] > 0
    slices = perfetto(export(profile, "perfetto"))
    assert sum(row[3] for row in slices if row[1] == "nap") == pytest.approx(line["time_ns"] / MS, abs=1)


def test_threads_of_one_name_stay_within_the_run(export):
    tables = sampled()
    doubled = dataclasses.replace(tables.samples[0], time_ns=np.int64(2) * tables.samples[0].time_ns)
    found = perfetto(export(dataclasses.replace(tables, samples=(doubled,)), "perfetto"))
    assert found == perfetto(export(tables, "perfetto"))


def test_rounding_splits_no_frame(export):
    tables = sampled()
    short = dataclasses.replace(tables.samples[0], time_ns=tables.samples[0].time_ns - 1)
    found = perfetto(export(dataclasses.replace(tables, samples=(short,)), "perfetto"))
    assert [row[2:] for row in found if row[1] == "Queue.get"] == [(0, 1000)]


def test_speedscope_has_totals_and_a_timeline(export):
    profiles = json.loads(export(sampled(), "speedscope").read_text())["profiles"]
    names = [
        "Time: MainThread",
        "Time: feeder",
        "Timeline: MainThread (sampled)",
        "Timeline: feeder (sampled)",
    ]
    assert {found["name"]: found["endValue"] for found in profiles} == dict.fromkeys(names, 1000 * MS)


@pytest.mark.parametrize("format", ["pstats", "timemory"])
def test_an_export_that_needs_counts_says_how_to_get_them(format, tmp_path, capsys):
    proflens.Profile(sampled()).save(tmp_path / "job.proflens")
    assert main(["export", str(tmp_path / "job.proflens"), "--to", format, "-o", str(tmp_path / "x")]) == 2
    assert re.fullmatch(
        f".*{format} file needs the number of calls.*--measure exact.*\n", capsys.readouterr().err
    )
    assert not (tmp_path / "x").exists()
