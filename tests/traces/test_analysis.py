"""Hand-made traces whose every figure is known."""

import json

import pytest
from tracing import EVENTS, annotation, launch, load, memory, notices, operators, span, text_of

import proflens
from proflens import ProflensError
from proflens.importers import trace


def test_curve_has_step_points_units_and_totals(tmp_path):
    profile = load(tmp_path, EVENTS)
    raw = profile.memory_curve("micro", "", False)
    assert raw["rows"]["GPU0"][:3] == [[13, 1512, 4096], [36, 3560, 4096], [40, 3048, 4096]]
    curve = profile.memory_curve()
    assert curve["rows"]["GPU0"][1:3] == [[pytest.approx(0.036), kb / 1024, 4] for kb in (1512, 3560)]
    assert len(curve["rows"]["GPU0"]) == 9
    assert curve["metadata"]["totals"] == {"GPU0": 8}
    assert curve["metadata"]["peaks"] == {"GPU0": "Peak Memory Usage: 3.5KB"}
    with pytest.raises(ProflensError, match="unknown memory_metric 'kb'; choose from B, KB"):
        profile.memory_curve(memory_metric="kb")


def test_a_trace_without_totals_gets_a_relative_curve(tmp_path):
    profile = load(tmp_path, [memory(ts, size, None, None, None) for ts, size in [(1, -8), (2, 24), (3, -4)]])
    curve = profile.memory_curve("us", "B", False)
    assert curve["rows"]["GPU0"] == [[0, -8, None], [1, 16, None], [2, 12, None]]
    assert curve["metadata"]["relative"]
    assert "16 B above its start" in str(profile)


def test_events_in_windows(tmp_path):
    profile = load(tmp_path, EVENTS)

    def rows(*window):
        return profile.memory_events(*window, time_metric="us", memory_metric="B")["rows"]["GPU0"]

    add, mm, older = "aten::add (aten::empty)", "aten::mm", "<unknown>"
    assert rows() == [
        [add, 512, 13, 40, 27],
        [mm, 2048, 36, None, None],
        ["aten::relu", 256, 71, None, None],
        [older, 100, None, 60, None],
    ]
    assert rows(136, 140) == [
        [mm, 2048, 36, None, None],
        [add, 512, None, 40, None],
        [older, 100, None, None, None],
    ]
    assert rows(161, 162) == [[mm, 2048, None, None, None]]
    assert rows(float("-inf"), float("inf")) == rows()
    for window in [(150, 140), ("140", None), (float("nan"), None)]:
        with pytest.raises(ProflensError, match="start_ts"):
            rows(*window)


def test_statistics_charge_a_free_to_the_running_operator(tmp_path):
    profile = load(tmp_path, [*EVENTS, span("aten::add", 200, 5)])
    assert profile.memory_stats(memory_metric="B")["rows"]["GPU0"] == [
        ["aten::add", 2, 512, 0, 1, 0, 512, 0],
        ["aten::empty", 1, 512, 512, 1, 1, 512, 512],
        ["aten::mm", 1, 1536, 1536, 1, 1, 2048, 2048],
        ["aten::relu", 1, 256, 256, 1, 1, 256, 256],
    ]
    assert profile.memory_stats(137, 150, "B")["rows"] == {"GPU0": [["aten::mm", 1, -512, -512, 0, 0, 0, 0]]}


def test_devices_do_not_share_addresses(tmp_path):
    events = [memory(1, 8, 0xA, 8), memory(2, 16, 0xA, 16, device=1), memory(3, -8, 0xA, 0)]
    rows = load(tmp_path, events).memory_events(time_metric="us", memory_metric="B")["rows"]
    assert rows == {"GPU0": [["<unknown>", 8, 0, 2, 2]], "GPU1": [["<unknown>", 16, 1, None, None]]}


def test_peak_with_its_blocks(tmp_path):
    peak = load(tmp_path, EVENTS).to_dict()["memory"]["cuda:0"]
    assert (peak["peak"], peak["reserved_peak"], peak["earlier"], peak["operator"]) == (
        3560,
        4096,
        1000,
        "aten::mm",
    )
    assert [(block["bytes"], block["operator"], block["range"]) for block in peak["blocks"]] == [
        (2048, "aten::mm", "encoder"),
        (512, "aten::add (aten::empty)", "encoder"),
    ]


def test_autograd_threads_work_for_the_waiting_range_and_line(tmp_path):
    events = [
        span("aten::mm", 0, 5),
        span("train.py(12): step", 8, 30, "python_function"),
        span("torch/_tensor.py(500): backward", 9, 28, "python_function"),
        annotation("my backward", 10, 20),
        span("autograd::engine::evaluate_function: MmBackward0", 12, 9, tid=2),
        memory(13, 64, 0xA, 64, tid=2),
        span("aten::copy_", 12, 9, tid=3),
        memory(14, 32, 0xB, 96, tid=3),
    ]
    blocks = load(tmp_path, events).to_dict()["memory"]["cuda:0"]["blocks"]
    assert [(b["range"], b["file"], b["line"]) for b in blocks] == [
        ("my backward", "train.py", 12),
        (None,) * 3,
    ]


def test_old_stacks_give_the_users_line(tmp_path):
    stack = (
        "/env/site-packages/torch/nn/conv.py(440): forward;/home/me/net.py(7): forward;run.py(3): <module>"
    )
    events = [span("aten::conv2d", 0, 9, "Operator", tid="1", Call_stack=stack), memory(1, 8, 0xA, 8)]
    peak = load(tmp_path, events).to_dict()["memory"]["cuda:0"]
    assert (peak["operator"], peak["file"], peak["line"]) == ("aten::conv2d", "/home/me/net.py", 7)


def test_a_failed_request_is_no_allocation(tmp_path):
    profile = load(tmp_path, [*EVENTS, memory(175, 10**6, None, 3204, name="[OutOfMemory]")])
    (failure,) = profile.to_dict()["out_of_memory"]
    assert (failure["requested"], failure["live"], failure["operator"]) == (10**6, 3204, "aten::relu")
    assert profile.memory_events() == load(tmp_path, EVENTS).memory_events()


@pytest.mark.parametrize("call", ["cudaLaunchKernel", "hipLaunchKernel"])
def test_kernels_are_joined_to_operators(tmp_path, call):
    events = [
        span("aten::linear", 0, 20),
        span("aten::addmm", 2, 10, External_id=5),
        *launch("gemm", 3, 30, 40, 100, call=call),
        *launch("Memcpy DtoD", 15, 60, 20, 101, stream=8, cat="gpu_memcpy", call=call),
        span("unlisted launch", 90, 10, "kernel", 7, correlation=102, External_id=5, device=0),
    ]
    profile = load(tmp_path, events)
    rows = operators(profile)
    figures = ("kind", "time_ns", "self_ns", "gpu_time_ns", "self_gpu_time_ns")
    assert [rows["aten::linear"][name] for name in figures] == ["operator", 20_000, 9_000, 70_000, 20_000]
    assert [rows["aten::addmm"][name] for name in figures] == ["operator", 10_000, 9_000, 50_000, 50_000]
    assert (rows["gemm"]["launched_by"], rows["Memcpy DtoD"]["kind"]) == ("aten::addmm", "memcpy")
    assert (rows[call]["kind"], rows[call]["count"]) == ("runtime", 2)
    (gpu,) = profile.to_dict()["gpus"]
    assert (gpu["busy_ns"], gpu["idle_ns"]) == (60_000, 40_000)


@pytest.mark.parametrize("kernel", ["ncclDevKernel_AllReduce_Sum_f16", "ncclSymkDevKernel_AllReduce_AGxLL_R"])
def test_split_of_a_step_and_its_collectives(tmp_path, kernel):
    events = [
        annotation("ProfilerStep#1", 0, 200),
        annotation("enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__", 0, 20),
        span("aten::stack", 5, 5),
        span("aten::mm", 20, 10),
        span("aten::relu", 35, 5),
        *launch("relu", 36, 40, 20, 1),  # still running when backward begins
        span("autograd::engine::evaluate_function: MmBackward0", 50, 50, tid=2),
        annotation("nccl:all_reduce", 80, 5, tid=2, Input_Dims=[[10, 10]], Input_type=["c10::Half"]),
        *launch(kernel, 81, 100, 30, 2, tid=2, stream=9),
        annotation("Optimizer.step#SGD.step", 130, 40),
        span("aten::add_", 135, 5),
    ]
    report = load(tmp_path, text_of(events, distributedInfo={"rank": 3})).to_dict()
    split = {"input": 20, "forward": 40, "backward": 40, "optimizer": 40, "communication": 30, "other": 30}
    steps = report["steps"]
    assert (steps["count"], steps["time_ns"], steps["median_ns"]) == (1, 200_000, 200_000)
    assert steps["split"] == {phase: us * 1000 for phase, us in split.items()}
    assert report["communication"] == [
        {"name": "all_reduce", "backend": "nccl", "rank": 3, "count": 1, "bytes": 200, "time_ns": 30_000}
    ]


def test_overlapping_spans_are_kept_and_counted(tmp_path):
    profile = load(tmp_path, [span("outer", 0, 100), span("a", 0, 70), span("b", 30, 70), span("c", 90, 30)])
    self_times = {name: row["self_ns"] // 1000 for name, row in operators(profile).items()}
    assert self_times == {"outer": 0, "a": 70, "b": 70, "c": 30}
    assert "2 events overlapped" in notices(profile)


@pytest.mark.parametrize(
    ("base", "microseconds"), [(0, 1712000000123456), (1711964646 * 10**9, 35354123456), (0, 0)]
)
def test_every_time_base_keeps_nanoseconds(tmp_path, base, microseconds):
    text = text_of([span("op", "A", 0.005), memory("B", 8, 1, 8)], baseTimeNanoseconds=base)
    profile = load(tmp_path, text.replace('"A"', f"{microseconds}.101").replace('"B"', f"{microseconds}.104"))
    report = profile.to_dict()
    assert report["processes"][0]["started_ns"] == base + microseconds * 1000 + 101
    assert (report["memory"]["cuda:0"]["at_ns"], report["memory"]["cuda:0"]["operator"]) == (3, "op")


def test_a_kernel_that_was_not_timed_does_not_stretch_the_trace(tmp_path):
    now = 1712000000000000
    profile = load(tmp_path, [span("op", now, 10), *launch("lost", now + 1, 0, 0, 1)])
    assert profile.to_dict()["processes"][0]["wall_ns"] == 10_000
    assert "1 event could not be read" in notices(profile)


def test_ranks_of_a_folder(tmp_path):
    for rank in (1, 0):
        events = [memory(1, 8, 1, 100 + rank)]
        (tmp_path / f"{9 - rank}").write_text(text_of(events, distributedInfo={"rank": rank}))
    (tmp_path / "config.json").write_text(json.dumps({"lr": 1}))
    profile = proflens.load(tmp_path)
    levels = [profile.memory_curve("us", "B", rank=rank)["rows"]["GPU0"][0][1] for rank in (None, 0, 1)]
    assert levels == [100, 100, 101]
    assert "config.json is not a PyTorch trace" in notices(profile)
    with pytest.raises(ProflensError, match="no rank 2"):
        profile.memory_stats(rank=2)


@pytest.mark.parametrize("analysis", ["range_tree", "memory_events", "step_rows", "collective_rows"])
def test_one_failing_analysis_keeps_the_others(tmp_path, monkeypatch, analysis):
    monkeypatch.setattr(trace, analysis, lambda *arguments: [][0])
    profile = load(tmp_path, EVENTS)
    assert notices(profile).count("could not be worked out (IndexError") == 1
    assert operators(profile)["aten::mm"]["time_ns"] == 10_000
    assert bool(profile.to_dict()["memory"]) == (analysis != "memory_events")
