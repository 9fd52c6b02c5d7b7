"""Steps and idle time on a GPU that runs apart from its host. Times are microseconds."""

import json

import pytest
from tracing import annotation, launch, load, memory, operators, results, span, text_of

import proflens


def causes(report):
    rows = report["gpus"][0]["idle_causes"]
    return {row["cause"]: (row["time_ns"] // 1000, row["operator"], row["line"]) for row in rows}


def alarms(report):
    return [row for row in report["findings"] if row["alarm"]]


def test_a_step_is_made_of_the_work_that_it_launched(tmp_path):
    earlier = span("from before the trace", 0, 300, "kernel", 7, correlation=5, device=0, stream=7)
    events = [earlier]
    for n, (start, took) in enumerate([(300, 200), (500, 600), (1100, 200)]):
        events += [annotation(f"ProfilerStep#{n + 4}", 100 * n, 100), span("aten::mm", 100 * n + 10, 20)]
        events += launch("gemm", 100 * n + 15, start, took, 10 + n)
    steps = load(tmp_path, events).to_dict()["steps"]
    assert (steps["time_ns"], steps["split"]["forward"]) == (1_000_000, 1_000_000)
    assert (steps["median_ns"], steps["p95_ns"]) == (200_000, 560_000)
    assert [steps["slowest"][0][key] for key in ("step", "time_ns", "cause")] == [5, 600_000, "forward"]


def test_each_gap_has_its_cause_with_the_operator_and_line(tmp_path):
    events = [
        annotation("ProfilerStep#0", 0, 40_000),
        span("train.py(7): load", 0, 8000, "python_function"),
        annotation("enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__", 0, 8000),
        span("aten::mm", 8000, 100),
        *launch("first", 8010, 8020, 1000, 1),
        *launch("second", 8030, 9025, 6975, 2),
        span("train.py(9): log", 9990, 6020, "python_function"),
        span("aten::item", 10_000, 6005),
        span("cudaStreamSynchronize", 10_000, 6000, "cuda_runtime"),  # waits 6,000
        span("train.py(12): sort", 16_020, 9900, "python_function"),
        span("aten::sort", 16_030, 9880),
        span("aten::add", 25_990, 20),
        *launch("after a long gap", 25_995, 26_000, 100, 3),
        span("aten::relu", 26_500, 20),
        *launch("after a short gap", 26_505, 26_600, 4400, 4),
        *launch("ncclDevKernel_AllReduce_Sum_f16", 26_600, 30_000, 10_000, 5, stream=9),
    ]
    report = load(tmp_path, events).to_dict()
    assert causes(report) == {
        "input": (8000, "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__", 7),
        "queued": (5, "aten::mm", None),
        "synchronising": (6000, "aten::item", 9),
        "host": (4000, "aten::sort", 12),
        "launching": (520, "aten::relu", None),
        "communication": (9000, "all_reduce", None),
    }
    assert report["gpus"][0]["idle_ns"] == 1000 * (8000 + 5 + 6000 + 4000 + 520)
    assert [(row["kind"], row["cause"]) for row in alarms(report)] == [
        ("gpu_idle", cause) for cause in ("communication", "input", "synchronising")
    ]
    assert "100% of that follows `aten::item` at train.py:9" in alarms(report)[2]["message"]


def test_a_call_that_found_the_gpu_idle_is_not_blamed_and_a_busy_gpu_has_no_alarm(tmp_path):
    def trace(kernel_us):
        events = []
        for n in range(100):
            events += [span("aten::add", 100 * n, 10), *launch("add", 100 * n, 100 * n + 5, kernel_us, n + 1)]
            events.append(span("cudaStreamSynchronize", 100 * n + 20, 2, "cuda_runtime"))
        return load(tmp_path, events).to_dict()

    assert [(row["cause"], row["operator"]) for row in alarms(trace(10))] == [("launching", "aten::add")]
    assert alarms(trace(98)) == []


@pytest.mark.parametrize(
    ("kind", "call", "kernel_says", "device"),
    [(6, "hipLaunchKernel", 2, "cuda:0"), (12, "urEnqueueKernelLaunch", 0, "xpu:0")],
)
def test_one_gpu_has_one_name(tmp_path, kind, call, kernel_says, device):
    runtime, kernel = launch("gemm", 1, 5, 9, 1, call=call)
    kernel["args"]["device"] = kernel_says
    allocation = memory(2, 8, 1, 8)
    allocation["args"]["Device Type"] = kind
    report = load(tmp_path, [runtime, kernel, allocation]).to_dict()
    assert [(row["device"], row["name"], row["busy_ns"]) for row in report["gpus"]] == [
        (device, "Test GPU", 9000)
    ]
    assert (list(report["memory"]), report["notices"]) == ([device], [])


def test_a_rocm_trace_that_hides_torchs_numbers_says_so(tmp_path):
    runtime, kernel = launch("gemm", 1, 5, 9, 1, call="hipLaunchKernel")
    kernel["args"]["device"] = 2
    path = tmp_path / "trace.json"
    path.write_text(
        json.dumps({"deviceProperties": [{"id": 0}, {"id": 1}], "traceEvents": [runtime, kernel]})
    )
    report = proflens.load(path).to_dict()
    assert report["gpus"][0]["device"] == "cuda:2" and "ROCm's numbers" in report["notices"][0]


@pytest.mark.parametrize(
    ("kernel", "name"),
    [
        ("void (anonymous namespace)::multimem_all_reduce_kernel<c10::BFloat16, 16>(int)", "all_reduce"),
        ("void (anonymous namespace)::multimem_all_gather_kernel<16>(char*)", "all_gather"),
        ("void vllm::cross_device_reduce_1stage<half, 2>(int)", "all_reduce"),
        ("void at::native::reduce_kernel<512>(int)", None),
    ],
)
def test_collectives_over_symmetric_memory(tmp_path, kernel, name):
    rows = load(tmp_path, launch(kernel, 1, 5, 9, 1)).to_dict()["communication"]
    assert [(row["name"], row["time_ns"]) for row in rows] == ([(name, 9000)] if name else [])


def test_an_operator_inside_its_namesake_counts_once(tmp_path):
    events = [span("aten::copy_", 0, 100), span("aten::to", 1, 90), span("aten::copy_", 2, 80)]
    events += [span("aten::empty", 95, 2), span("aten::copy_", 200, 10), *launch("copy", 5, 10, 30, 1)]
    copy = operators(load(tmp_path, events))["aten::copy_"]
    assert (copy["count"], copy["time_ns"], copy["gpu_time_ns"]) == (3, 110_000, 30_000)


def test_memory_events_of_the_python_exporter(tmp_path):
    events = [span("aten::empty", 0, 9), memory(1, 8, 1, 8), memory(12, -8, 1, 0)]
    as_spans = [event | {"ph": "X", "dur": event.get("dur", 5000)} for event in events]
    assert results(load(tmp_path, text_of(as_spans))) == results(load(tmp_path, events))
