import cProfile
import gzip
import io
import json
import os
import pstats
import random
import re
from collections import Counter

import handmade
import pytest
from handmade import FILE, MIB, MS, built, call
from programs import TRACES, needs_shared

import proflens
from proflens.cli import main
from proflens.exporters import EXPORTS, lanes

RANGE = 'load "a/b/c":1 </script>'


def by_name(stats):
    return {key[2].rpartition(".")[2]: value for key, value in stats.stats.items()}


def test_pstats_agrees_with_cprofile_on_recursion(export, advance):
    now = [0]

    def spend(ns):
        now[0] += ns
        advance(ns)

    def even(n):
        spend(2 * MS)
        return n and odd(n - 1) + even(n - 2)

    def odd(n):
        spend(3 * MS)
        return even(n - 1)

    with proflens.record("calls") as run:
        even(6)
    oracle = cProfile.Profile(lambda: now[0], 1e-9)
    oracle.runcall(even, 6)
    ours, theirs = by_name(pstats.Stats(str(export(run.profile, "pstats")))), by_name(pstats.Stats(oracle))
    for name in ("even", "odd", "spend"):
        assert ours[name][:2] == theirs[name][:2]
        assert ours[name][3] == pytest.approx(theirs[name][3])
        edges = [
            {
                key[2].rpartition(".")[2]: (*edge[:2], round(edge[3], 9))
                for key, edge in found[name][4].items()
            }
            for found in (ours, theirs)
        ]
        assert edges[0] == edges[1]
    assert ours["spend"][2] == pytest.approx(ours["even"][3])


def test_pstats_prints_functions_and_ranges(recorded, export):
    text = io.StringIO()
    pstats.Stats(str(export(recorded, "pstats")), stream=text).sort_stats(
        "cumtime"
    ).print_stats().print_callers()
    assert handmade.row_with(text.getvalue(), "recorded.outer").startswith("1 0.005 0.005 0.035 0.035 ")
    assert handmade.row_with(text.getvalue(), RANGE) == f"1 0.000 0.000 0.030 0.030 {{range {RANGE}}}"


def hatchet_frame(file):
    return pytest.importorskip("hatchet").GraphFrame.from_timemory(str(file))


def test_hatchet_reads_a_recording(recorded, export):
    graph = hatchet_frame(export(recorded, "timemory"))
    rows = graph.dataframe.set_index("name")
    figures = ["count", "sum.wall_clock (inc)", "sum.wall_clock"]
    assert list(rows.loc["recorded.outer", figures]) == pytest.approx([1, 0.035, 0.005])
    assert list(rows.loc["recorded.inner", figures]) == pytest.approx([3, 0.030, 0.030])
    assert rows.loc["recorded.inner", "file"] == "conftest.py"
    assert rows.loc[RANGE, "sum.allocated (inc)"] == pytest.approx(24 * MIB / 1e6, rel=0.001)
    assert rows.loc["recorded.side", "sum.wall_clock"] == pytest.approx(0.007)
    assert "recorded.inner" in graph.tree()


def test_hatchet_keeps_ranks_apart_and_loses_no_root(export):
    def rank(number):
        time = {"time_ns": (number + 1) * MS, "self_ns": (number + 1) * MS}
        calls = [call(n, None, "import my thing", file=f"/a b/{n}.py", line=1, **time) for n in (1, 2)]
        return built(*calls, call(3, None, "epoch:3", kind="range", **time), rank=number, pid=5)

    rows = hatchet_frame(export(handmade.together(rank(0), rank(1)), "timemory")).dataframe.reset_index()
    assert {(row["name"], row["rank"]): row["sum.wall_clock"] for _, row in rows.iterrows()} == {
        ("import my thing", 0): 0.002,
        ("import my thing", 1): 0.004,
        ("epoch:3", 0): 0.001,
        ("epoch:3", 1): 0.002,
    }


def test_hatchet_draws_a_single_rank_that_is_not_the_first(export):
    alone = built(call(1, None, "step", kind="range", time_ns=MS, self_ns=MS), rank=3)
    assert "step" in hatchet_frame(export(alone, "timemory")).tree()


def timeline(*intervals, **process):
    node = call(1, None, "task", kind="range", timeline=True, time_ns=1, self_ns=1)
    rows = [(n, 0, 1, start, end - start, 0) for n, (start, end) in enumerate(intervals, 1)]
    return built(node, handmade.events(*rows), **process)


def perfetto_slices(file):
    events = (event for event in json.loads(file.read_text())["traceEvents"] if event["ph"] == "X")
    return [(e["tid"], round(e["ts"] * 1000), round((e["ts"] + e["dur"]) * 1000)) for e in events]


def test_any_intervals_nest_on_their_tracks_and_none_is_lost(export):
    seeded = random.Random(8)
    intervals = [(start := seeded.randrange(2000), start + seeded.randrange(90)) for _ in range(400)]
    slices = perfetto_slices(export(timeline(*intervals), "perfetto"))
    assert len(slices) == len(intervals)
    assert not [(a, b) for a in slices for b in slices if a[0] == b[0] and a[1] < b[1] < a[2] < b[2]]
    for edge in (0, 1):  # each moves by no more than the clock's rounding
        pairs = zip(sorted(s[edge + 1] for s in slices), sorted(i[edge] for i in intervals), strict=True)
        assert max(abs(ours - given) for ours, given in pairs) <= 2
    for profile in json.loads(export(timeline(*intervals), "speedscope").read_text())["profiles"]:
        times = [event["at"] for event in profile["events"]]
        assert times == sorted(times)


def test_concurrent_tasks_are_placed_without_trying_each_lane(export, monkeypatch):
    tries, take = [], lanes._Lane.take
    monkeypatch.setattr(lanes._Lane, "take", lambda *given: tries.append(1) or take(*given))
    waves = [(start + 10 * n, start + 10_000 + 10 * n) for start in (0, 50_000) for n in range(500)]
    slices = perfetto_slices(export(timeline(*waves), "perfetto"))
    assert sorted(found[1:] for found in slices) == waves
    assert Counter(Counter(found[0] for found in slices).values()) == {2: 500}
    assert len(tries) <= 2 * len(waves)


def test_rounding_opens_no_second_track(export):
    slices = perfetto_slices(export(timeline((0, 100), (10, 51), (50, 101)), "perfetto"))
    assert [found[1:] for found in slices] == [(0, 100), (10, 51), (51, 100)]
    assert len({found[0] for found in slices}) == 1


def test_processes_share_a_clock_and_rank_picks_one(export):
    job = handmade.together(
        *(timeline((0, 9), rank=n, started_ns=1_790_000_000 * 10**9 + 7 * n) for n in (0, 1))
    )
    assert [found[1:] for found in perfetto_slices(export(job, "perfetto"))] == [(0, 9), (7, 16)]
    assert len(perfetto_slices(export(job, "perfetto", "--rank", "1"))) == 1


def test_flat_calls_are_not_counted_twice(export):
    flat = [
        call(1, None, "a", flat=True, time_ns=10, self_ns=4),
        call(2, None, "b", flat=True, time_ns=6, self_ns=6),
    ]
    assert json.loads(export(built(*flat), "speedscope").read_text())["profiles"][0]["endValue"] == 10


@pytest.mark.parametrize("format", EXPORTS)
def test_odd_names_and_deep_trees(format, export):
    chain = [
        call(n, n - 1 or None, "a\x1b\udcff$", file=FILE, line=1, time_ns=500 - n, self_ns=1)
        for n in range(1, 200)
    ]
    tables = built(*chain, handmade.events((1, 0, 1, 0, 499, 0)), command="\udcff")
    written = export(tables, format).read_bytes()
    assert rb"x1b" in (gzip.decompress(written) if format == "pprof" else written)


def test_a_timemory_tree_may_be_deeper_than_any_encoder_goes(export):
    chain = [call(n, n - 1 or None, f"f{n}", time_ns=5000 - n, self_ns=1) for n in range(1, 1501)]
    file = export(built(*chain), "timemory")
    text = file.read_text()
    assert re.findall(r'"prefix":"f(\d+)"', text) == [str(n) for n in range(1, 1501)]
    assert text.endswith('"children":[]}' + "]}" * 1500 + "]]}}}")


@needs_shared
def test_a_public_trace_keeps_every_kernel(export):
    trace = proflens.load(TRACES / "h100_2026_small.pt.trace.json")
    given = json.loads((TRACES / "h100_2026_small.pt.trace.json").read_text())["traceEvents"]
    ours = json.loads(export(trace, "perfetto").read_text())["traceEvents"]
    kernels = [Counter(e["name"] for e in found if e.get("cat") == "kernel") for found in (given, ours)]
    assert kernels[0] == kernels[1] and kernels[0]


@pytest.mark.parametrize("format", EXPORTS)
def test_missing_data_names_the_option_and_keeps_the_old_file(format, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    proflens.Profile(built(handmade.line(1, "<module>", 1))).save("lines.proflens")
    (tmp_path / "old").write_text("whole")
    assert main(["export", "lines.proflens", "--to", format, "-o", "old"]) == 2
    (message,) = capsys.readouterr().err.splitlines()
    assert ("--timeline" if format == "perfetto" else "--measure calls") in message
    assert (tmp_path / "old").read_text() == "whole" and len(os.listdir()) == 2


@pytest.mark.parametrize(
    ("format", "output", "cause"),
    [
        ("pstats", "job.proflens", "would replace"),
        ("pstats", "no/file", "folder does not exist"),
        ("pstats", "x.gz", "do not take gzip"),
        ("speedscope", "/dev/full", "no space left"),
        ("callgrind", "x", "perfetto"),
    ],
)
def test_bad_outputs(format, output, cause, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    proflens.Profile(handmade.job()).save("job.proflens")
    assert main(["export", "job.proflens", "--to", format, "-o", output]) == 2
    (message,) = capsys.readouterr().err.splitlines()
    assert cause in message and os.listdir() == ["job.proflens"]
