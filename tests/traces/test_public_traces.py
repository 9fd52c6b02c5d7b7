"""Real traces of six years, against the output of torch_tb_profiler 0.4.3 and a plain reading of the JSON."""

import gzip
import json
import shutil
import sys
from collections import Counter
from functools import cache

import numpy as np
import pytest
from programs import TRACES, needs_shared

import proflens
from proflens.model import nesting
from proflens.reporters import write_report

pytestmark = needs_shared

FILES = sorted(path.name for path in TRACES.glob("*") if ".json" in path.name or path.suffix == ".pickle")
WITH_TOTALS = ["torch213_cpu_memory", "v100_ddp_rank1_memory"]


@cache
def load(stem):
    return proflens.load(*TRACES.glob(f"{stem}*"))


def expected(stem, kind):
    return json.loads(gzip.decompress((TRACES / "expected" / f"{stem}.{kind}.json.gz").read_bytes()))


def columns(table):
    return [{"name": column["name"], "type": column["type"]} for column in table["columns"]]


@pytest.mark.parametrize("name", FILES)
def test_every_file_opens_whole_and_survives_saving(name, tmp_path, capsys):
    profile = load(name.split(".")[0])
    report = profile.to_dict()
    assert report["complete"]
    assert not [notice for notice in report["notices"] if "could not" in notice or "repaired" in notice]
    assert all(0 <= row["self_ns"] <= row["time_ns"] for row in report["operators"])
    if steps := report["steps"]:
        assert sum(steps["split"].values()) == steps["time_ns"]
        assert min(steps["split"].values()) >= 0
    profile.save(tmp_path / "saved.proflens")
    again = proflens.load(tmp_path / "saved.proflens")
    assert again.to_dict() == report
    if report["memory"]:
        assert again.memory_stats() == profile.memory_stats()
    for view in ("summary", "memory", "operators"):
        write_report(again._tables, sys.stdout, view=view)
        assert name[:30] in capsys.readouterr().out


@pytest.mark.parametrize("stem", WITH_TOTALS)
@pytest.mark.parametrize(("kind", "arguments"), [("curve", ()), ("curve_raw", ("us", "B", False))])
def test_curve_equals_the_plugins(stem, kind, arguments):
    ours, theirs = load(stem).memory_curve(*arguments), expected(stem, kind)
    totals = {"GPU1": 34089730048 * theirs["metadata"]["memory_factor"]} if "v100" in stem else {}
    assert ours["metadata"] == theirs["metadata"] | {"totals": totals}
    assert columns(ours) == theirs["columns"]
    assert ours["rows"].keys() == theirs["rows"].keys()
    nanosecond = theirs["metadata"]["time_factor"] / 1000  # the plugin subtracts floats
    for device, rows in theirs["rows"].items():
        assert [row[1:] for row in ours["rows"][device]] == [row[1:] for row in rows]
        assert np.abs(np.array(ours["rows"][device]) - rows).max() <= nanosecond


@pytest.mark.parametrize("stem", WITH_TOTALS)
def test_events_equal_the_plugins(stem):
    ours = load(stem).memory_events()
    assert ours | {"columns": columns(ours)} == expected(stem, "events")


@pytest.mark.parametrize(
    "stem", [*WITH_TOTALS, "resnet50_workers0_memory_noaddr", "resnet50_workers4_memory_noaddr"]
)
def test_statistics_equal_the_plugins_but_for_its_missed_calls(stem):
    ours, theirs = load(stem).memory_stats(memory_metric="B"), expected(stem, "stats_bytes")
    assert (ours["metadata"], columns(ours)) == (theirs["metadata"], theirs["columns"])
    assert ours["rows"].keys() == theirs["rows"].keys()
    for device, rows in theirs["rows"].items():
        assert [[row[0], *row[2:]] for row in ours["rows"][device]] == [[row[0], *row[2:]] for row in rows]
        assert all(mine[1] >= row[1] for mine, row in zip(ours["rows"][device], rows, strict=True))


@pytest.mark.parametrize("stem", ["a100_alexnet", "a100_nccl_basetime", "nccl128_rank0"])
def test_kernels_and_busy_time_equal_a_plain_reading(stem):
    events = json.loads(gzip.decompress(next(TRACES.glob(f"{stem}*")).read_bytes()))["traceEvents"]
    on_gpu = [event for event in events if event.get("cat") in ("kernel", "gpu_memcpy", "gpu_memset")]
    times, busy, reach = Counter(), 0, 0
    for event in sorted(on_gpu, key=lambda event: event["ts"]):
        times[event["name"]] += round(event["dur"] * 1000)
        busy += max(event["ts"] + event["dur"] - max(event["ts"], reach), 0)
        reach = max(reach, event["ts"] + event["dur"])
    report = load(stem).to_dict()
    ours = [row for row in report["operators"] if row["kind"] in ("kernel", "memcpy", "memset")]
    assert {row["name"]: row["time_ns"] for row in ours} == times
    assert report["gpus"][0]["busy_ns"] == pytest.approx(busy * 1000, rel=1e-4)


def test_all_reduce_carries_the_gradients_of_resnet50():
    row = load("a100_nccl_basetime").to_dict()["communication"][0]
    assert (row["name"], row["rank"], row["count"], row["bytes"]) == ("all_reduce", 0, 15, 3 * 25_557_032 * 4)


def test_results_do_not_depend_on_the_size_of_a_slice(monkeypatch):
    whole = load("v100_ddp_rank1_memory")
    expected_report, expected_stats = whole.to_dict(), whole.memory_stats()
    monkeypatch.setattr(nesting, "_SLICE", 1000)
    sliced = proflens.load(*TRACES.glob("v100*"))
    assert (sliced.to_dict(), sliced.memory_stats()) == (expected_report, expected_stats)


def test_a_folder_of_ranks(tmp_path):
    for path in TRACES.glob("nccl128*"):
        shutil.copy(path, tmp_path)
    report = proflens.load(tmp_path).to_dict()
    assert [process["rank"] for process in report["processes"]] == [0, 1]
    assert {row["rank"]: row["count"] for row in report["communication"] if row["name"] == "all_reduce"} == {
        0: 4,
        1: 4,
    }


@pytest.mark.parametrize(("stem", "work_ms"), [("h100_qwen_gpu_behind", 31.9), ("mi300_qwen", 29.7)])
def test_a_step_has_its_own_work_where_the_gpu_runs_behind(stem, work_ms):
    report = load(stem).to_dict()
    (gpu,) = report["gpus"]
    busy = report["steps"]["time_ns"] - sum(row["time_ns"] for row in gpu["idle_causes"])
    assert (gpu["device"], round(busy / 1e6, 1)) == ("cuda:0", work_ms)
    assert report["steps"]["split"]["other"] < 0.02 * report["steps"]["time_ns"]


def test_symmetric_memory_is_communication():
    report = load("b200_symmetric_memory").to_dict()
    assert (report["communication"][0]["time_ns"], report["gpus"][0]["busy_ns"]) == (2_119_548, 11_596_482)


def test_every_block_of_a_real_snapshot_has_an_origin():
    peak = load("training_snapshot").to_dict()["memory"]["cuda:0"]
    assert peak["peak"] == 7_013_335_044
    unplaced = {
        block["operator"].split(":")[0].split(" (")[0] for block in peak["blocks"] if not block["file"]
    }
    assert unplaced == {"backward", "allocated before the history began"}


# From Holistic Trace Analysis 0.5.0, in microseconds: `host_wait` of the only stream, or the time of
# collectives less their overlap with computing. It counts no copy as computing, and has no bounds of steps.
@pytest.mark.parametrize(
    ("stem", "causes", "theirs"),
    [
        ("b200_symmetric_memory", ("launching", "host", "synchronising"), 72_470.09),
        ("mi300_qwen", ("launching", "host", "synchronising"), 3_393.83),
        ("h100_qwen_gpu_behind", ("launching", "host", "synchronising"), 1_509.72),
        ("vllm_cuda_graph", ("queued",), 25.47),
        ("a100_nccl_basetime", ("communication",), 46_876.5 * (1 - 0.1561)),
        ("nccl128_rank0", ("communication",), 396_199 * (1 - 0.1495)),
        ("v100_ddp_rank1_memory", ("communication",), 357_343),
    ],
)
def test_idle_time_agrees_with_holistic_trace_analysis(stem, causes, theirs):
    rows = load(stem).to_dict()["gpus"][0]["idle_causes"]
    assert sum(row["time_ns"] for row in rows if row["cause"] in causes) / 1000 == pytest.approx(
        theirs, rel=0.01
    )
