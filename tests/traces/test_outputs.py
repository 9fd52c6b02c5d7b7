"""The memory and operator views, plots and data frames, of traces and of recordings."""

import json
import subprocess
import sys

import numpy as np
import pytest
from tracing import EVENTS, annotation, launch, load, memory, span

import proflens
from proflens import Profile, ProflensError
from proflens.cli import main
from proflens.model.builder import Builder
from proflens.model.rows import Call, Peak
from proflens.model.streams import ABSENT, MemoryBuckets, MemoryEvents


def report(capsys, path, *options):
    assert main(["report", str(path), *options]) == 0
    return capsys.readouterr().out


def columns(**values):
    return {name: np.array(column, np.int64) for name, column in values.items()}


def recording(timeline):
    builder = Builder()
    common = {"process": builder.add_process(started_ns=10**9, wall_ns=9000), "device": "cpu"}
    levels = columns(
        start_ns=[0, 3000, 6000], low=[0, 100, 100], high=[9000, 5000, 300], last=[5000, 100, 300]
    )
    builder.add(MemoryBuckets(**common, width_ns=3000, **levels, **columns(reserved=[ABSENT] * 3)))
    builder.add(Peak(**common, bytes=9000, at_ns=2000, file="/p/job.py", line=4))
    for id, parent, name in [(4, None, "load"), (9, 4, "load"), (2, 9, "parse")]:
        builder.add(Call(process=0, id=id, parent=parent, thread="main", kind="function", name=name, count=1))
    if timeline:
        events = columns(
            time_ns=[1000, 2000, 2500, 4000], address=[1, 2, 2, 1], bytes=[5000, 4000, -4000, -5000]
        )
        events |= columns(allocated=[5000, 9000, 5000, 100], reserved=[ABSENT] * 4, call=[9, 2, 2, ABSENT])
        builder.add(MemoryEvents(**common, **events, **columns(place=[ABSENT] * 4)))
    return Profile(builder.build())


def test_a_recording_without_a_timeline_is_bucketed():
    profile = recording(timeline=False)
    curve = profile.memory_curve("us", "B", False)
    assert (curve["metadata"]["bucketed"], curve["metadata"]["bucket_width"]) == (True, 3)
    assert [point[1] for point in curve["rows"]["CPU"]] == [0, 9000, 5000, 5000, 100, 100, 300]
    for method in (profile.memory_events, profile.memory_stats):
        with pytest.raises(ProflensError, match="timeline"):
            method()


def test_a_recording_with_a_timeline_names_calls():
    profile = recording(timeline=True)
    curve = profile.memory_curve("us", "B", False)
    assert "bucketed" not in curve["metadata"]
    assert [point[:2] for point in curve["rows"]["CPU"]] == [
        [1, 5000],
        [2, 9000],
        [2.5, 5000],
        [4, 100],
        [6, 100],
        [7, 300],
    ]
    assert profile.memory_events(None, None, "us", "B")["rows"]["CPU"] == [
        ["parse", 4000, 2, 2.5, 0.5],
        ["load", 5000, 1, 4, 3],
    ]
    assert profile.memory_stats(None, curve["metadata"]["first_ts"] + 2, "B")["rows"]["CPU"] == [
        ["load", 2, 9000, 5000, 2, 1, 9000, 5000],
        ["parse", 1, 4000, 4000, 1, 1, 4000, 4000],
    ]


def test_memory_view(tmp_path, capsys):
    load(tmp_path, EVENTS)
    text = report(capsys, tmp_path / "trace.json", "--view", "memory")
    for phrase in (
        "peaks at 3.48 KiB",
        "█",
        "reserved",
        "encoder",
        "536 B (13.1%) was not in use",
        "before the trace",
    ):
        assert phrase in text
    rows = report(capsys, tmp_path / "trace.json", "--view", "memory", "--format", "csv").splitlines()
    assert rows[2].startswith("7,,cuda:0,36000,3560,4096")


def test_the_terminal_chart_keeps_a_spike(tmp_path, capsys):
    load(tmp_path, [memory(n, 1, n, 1000 if n == 1234 else 10, 0) for n in range(3000)])
    lines = report(capsys, tmp_path / "trace.json", "--view", "memory").splitlines()
    top, axis = (next(line for line in lines if mark in line) for mark in "│└")
    assert (top.count("█"), top.index("█")) == (1, axis.index("▲"))


def test_no_memory_events_says_how_to_record_them(tmp_path, capsys):
    profile = load(tmp_path, [span("aten::mm", 0, 5)])
    assert "profile_memory=True" in report(capsys, tmp_path / "trace.json", "--view", "memory")
    for method in (profile.memory_curve, profile.memory_events, profile.memory_stats):
        with pytest.raises(ProflensError, match="profile_memory=True"):
            method()


def test_operators_view(tmp_path, capsys):
    load(tmp_path, [span("[bold]op", 0, 5), *launch("void gemm", 1, 2, 8, 1)])
    text = report(capsys, tmp_path / "trace.json", "--view", "operators")
    assert ["8.00", "us", "100%", "1", "gemm", "[bold]op"] in [line.split() for line in text.splitlines()]


def test_reading_needs_no_torch(tmp_path):
    load(tmp_path, EVENTS)
    code = (
        "import sys; sys.modules.update(torch=None, matplotlib=None, pandas=None); import proflens.cli as c; "
    )
    code += (
        "c.main(['report', sys.argv[1], '--format', 'json']); c.main(['plot', sys.argv[1], '-o', 'x.png'])"
    )
    command = [sys.executable, "-c", code, "trace.json"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert json.loads(run.stdout)["memory"]["cuda:0"]["peak"] == 3560
    assert "pip install matplotlib" in run.stderr


def test_plot(tmp_path, capsys):
    pytest.importorskip("matplotlib")
    events = [
        span(r"$\bad{$", 0, 30_000),
        *(memory(n, 1, n, 3000 if n == 12_345 else 10) for n in range(20_000)),
    ]
    (axes,) = load(tmp_path, events).plot("memory").axes
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("Time (ms)", "Memory (KiB)")
    assert axes.lines[0].get_ydata().max() == 3000 / 1024
    assert len(axes.lines[0].get_ydata()) < 10_000
    assert axes.lines[1].get_label().startswith("Reserved")
    for name, magic in {"a.png": b"\x89PNG", "a.pdf": b"%PDF", "a.SVG": rb"Peak 2.93 KiB in $\bad{$"}.items():
        assert main(["plot", str(tmp_path / "trace.json"), "-o", str(tmp_path / name)]) == 0
        assert magic in (tmp_path / name).read_bytes()
    assert main(["plot", str(tmp_path / "trace.json"), "-o", str(tmp_path / "a.doc")]) == 2
    assert ".png, .svg or .pdf" in capsys.readouterr().err
    assert "buckets" in recording(timeline=False).plot().axes[0].get_title("left")
    with pytest.raises(ProflensError, match="profile_memory=True"):
        load(tmp_path, [span("aten::mm", 0, 5)]).plot()


def test_to_pandas(tmp_path):
    pytest.importorskip("pandas")
    frame = span("net.py(3): forward", 90, 100, "python_function")
    load(
        tmp_path, [*EVENTS, frame, annotation("ProfilerStep#1", 90, 100), *launch("gemm", 137, 150, 9, 1)]
    ).save(tmp_path / "p")
    profile = proflens.load(tmp_path / "p")
    kernel = profile.to_pandas("kernels").iloc[0]
    assert kernel[["name", "operator", "range", "file", "line"]].tolist() == [
        "gemm",
        "aten::mm",
        "encoder",
        "net.py",
        3,
    ]
    events = profile.to_pandas("memory_events")
    assert (events["bytes"].tolist(), events["released_ns"].isna().sum()) == ([512, 2048, 256, 100], 2)
    assert profile.to_pandas("operators").set_index("name")["self_ns"]["aten::add"] == 16_000
    assert profile.to_pandas("steps")["split.forward"].tolist() == [70_000]
    lengths = {"blocks": 2, "memory": 1, "memory_curve": 5, "memory_stats": 4, "lines": 0, "calls": 2}
    assert {table: len(profile.to_pandas(table)) for table in lengths} == lengths
    with pytest.raises(ProflensError, match="choose from"):
        profile.to_pandas("nothing")
