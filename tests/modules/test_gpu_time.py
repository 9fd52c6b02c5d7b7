"""GPU time without a GPU: events on a fake one that runs late, and Kineto's join on real traces."""

import gzip
import json
import os
import time
from array import array
from collections import Counter
from types import SimpleNamespace

import pytest
import torch
from programs import MS, TRACES, calls, line
from small_models import Net, by_path, leaf
from torch import nn

import proflens
from proflens.recorder import _native
from proflens.recorder.probes.pytorch import gpu_events, gpu_kernels


class Gpu:
    """One stream. It runs 100 events behind the host, and nothing may wait for it."""

    def __init__(self):
        self.queued_ns = self.events_made = self.recorded = self.done = 0
        self.capturing = False

    def launch(self, ns):
        self.queued_ns += ns

    def finish(self, cards, seconds):
        self.done = self.recorded
        return True

    def event(self, enable_timing):
        assert enable_timing
        self.events_made += 1
        return Event(self)


def refuse_to_wait(*_):
    pytest.fail("synchronised")


class Event:
    synchronize = wait = refuse_to_wait

    def __init__(self, gpu):
        self.gpu = gpu

    def record(self, stream):
        assert not self.gpu.capturing
        self.gpu.recorded += 1
        self.gpu.done = max(self.gpu.done, self.gpu.recorded - 100)
        self.at, self.number = self.gpu.queued_ns, self.gpu.recorded

    def query(self):
        assert not self.gpu.capturing
        happened = self.number <= self.gpu.done
        self.gpu.done += not happened  # time passes
        return happened

    def elapsed_time(self, end):
        assert self.number <= end.number <= self.gpu.done
        return (end.at - self.at) / MS


@pytest.fixture
def gpu(monkeypatch):
    """The CPU stands in for the card."""
    gpu = Gpu()
    for name, stand_in in {
        "Event": gpu.event,
        "is_initialized": lambda: True,
        "current_device": lambda: 0,
        "current_stream": lambda card: SimpleNamespace(synchronize=refuse_to_wait),
        "is_current_stream_capturing": lambda: gpu.capturing,
        "synchronize": refuse_to_wait,
        "_lazy_call": lambda start: None,
        "get_rng_state_all": list,
        "device_count": lambda: 1,
        "memory_stats_as_nested_dict": lambda card: {},
        "get_allocator_backend": lambda: "native",
    }.items():
        monkeypatch.setattr(torch.cuda, name, stand_in)
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
    monkeypatch.setattr(torch._C, "_cuda_hasPrimaryContext", lambda card: True, raising=False)  # CUDA builds
    monkeypatch.setattr(_native, "wait_for_gpus", gpu.finish)
    monkeypatch.setattr(gpu_events, "card_of", lambda device: 0 if device else None)
    return gpu


def queues(gpu, forward_ns, backward_ns):
    def forward(_, x):
        gpu.launch(forward_ns)
        output = x * 2
        output.grad_fn.register_hook(lambda *_: gpu.launch(backward_ns))
        return output

    return Net(forward)


def test_modules_and_ranges_get_the_work_that_they_queued(gpu):
    model = nn.Sequential(queues(gpu, 1 * MS, 2 * MS), queues(gpu, 10 * MS, 20 * MS))
    with proflens.record("modules", "gpu_time") as run:
        for _ in range(300):
            with proflens.Range("step"):
                model(leaf()).sum().backward()
                gpu.launch(100 * MS)
            gpu.launch(1000 * MS)
    report = run.profile.to_dict()
    assert [row["gpu_time_ns"] // (300 * MS) for row in by_path(report).values()] == [33, 3, 30]
    assert calls(report, "step")[0]["gpu_time_ns"] == 300 * 133 * MS
    assert gpu.events_made < 300 < gpu.recorded / 10
    assert report["notices"] == []


def test_profile_model_turns_it_on_for_a_model_on_a_gpu(gpu):
    costs = proflens.profile_model(nn.Sequential(queues(gpu, MS, 2 * MS), queues(gpu, 0, 9 * MS)), leaf())
    assert [row["gpu_time_ns"] for row in by_path(costs).values()] == [12 * MS, 3 * MS, 9 * MS]
    assert "shares of GPU time" in str(costs)
    assert "75.0%" in str(costs)


def test_nothing_is_recorded_into_a_cuda_graph(gpu):
    model = queues(gpu, MS, 0)
    with proflens.record("modules", "gpu_time") as run:
        model(leaf())
        gpu.capturing = True
        model(leaf())
        gpu.capturing = False
    assert by_path(run.profile)[""]["gpu_time_ns"] == MS
    (notice,) = run.profile.to_dict()["notices"]
    assert "CUDA graph" in notice


@pytest.mark.parametrize(("idle_ns", "kinds"), [(0, ["gpu_bound"]), (100 * MS, ["input_bound"])])
def test_input_is_blamed_only_if_it_leaves_the_gpu_idle(gpu, idle_ns, kinds):
    def load(batch):
        time.sleep(0.04)
        gpu.launch(idle_ns)  # the stream's clock moves on only while it has nothing to do
        gpu.finish([], 0)

    model = nn.Linear(4, 4)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    with proflens.record() as run:
        for _ in torch.utils.data.DataLoader(range(8), collate_fn=load):
            model(torch.ones(4)).sum().backward()
            optimizer.step()
    assert [
        found["kind"] for found in run.profile.to_dict()["findings"] if "_bound" in found["kind"]
    ] == kinds


def test_without_gpu_time_the_report_says_that_times_are_the_hosts(gpu):
    with proflens.record("time") as run:
        gpu.launch(MS)
    assert "these times are the host's" in " ".join(str(run.profile).split())
    assert gpu.events_made == 0


@pytest.mark.skipif(torch.backends.cuda.is_built(), reason="needs a torch without CUDA")
def test_without_a_gpu_the_report_says_what_is_missing():
    with proflens.record("modules", "gpu_time") as run:
        nn.Identity()(leaf())
    assert by_path(run.profile)[""]["gpu_time_ns"] is None
    assert run.profile.to_dict()["notices"] == [
        "GPU time was not measured: this torch is built without CUDA."
    ]


def kineto_event(name, on_gpu, correlation, thread, start_ns, duration_ns, annotation=False):
    return SimpleNamespace(
        name=lambda: name,
        device_type=lambda: SimpleNamespace(name="CUDA" if on_gpu else "CPU"),
        is_user_annotation=lambda: annotation,
        correlation_id=lambda: correlation,
        device_resource_id=lambda: thread,
        start_ns=lambda: start_ns,
        duration_ns=lambda: duration_ns,
    )


@pytest.fixture
def kineto(gpu, monkeypatch):
    """The real Kineto on the CPU, where a matrix product stands for a launch of 90 ms and `item` of 1 ms."""
    profiler = torch.autograd.profiler
    real_profile, real_disable = profiler.profile, profiler._disable_profiler

    def launches(events):
        for number, event in enumerate(events):
            if kernel_ns := {"aten::mm": 90 * MS, "aten::item": MS}.get(event.name()):
                thread, start = event.device_resource_id(), event.start_ns()
                yield kineto_event("cudaLaunchKernel", False, number, thread, start, event.duration_ns())
                yield kineto_event("kernel", True, number, 7, time.time_ns(), kernel_ns)

    def disable():
        monkeypatch.setattr(profiler, "_disable_profiler", real_disable)
        monkeypatch.setattr(profiler, "profile", real_profile)
        events = list(launches(real_disable().events()))
        return SimpleNamespace(events=lambda: events)

    monkeypatch.setattr(torch.cuda, "_lazy_call", lambda start: start())
    monkeypatch.setattr(profiler, "profile", lambda **_: real_profile(use_kineto=True))
    monkeypatch.setattr(profiler, "_disable_profiler", disable)
    return real_profile


def test_kernels_hang_under_the_operators_that_launched_them(kineto):
    x = torch.ones(600, 600)
    with proflens.record("gpu_time") as run:
        for _ in range(2):
            x @ x
    rows = {row["name"]: row for row in run.profile.to_dict()["operators"]}
    on_gpu = [
        (rows[name]["gpu_time_ns"], rows[name]["self_gpu_time_ns"]) for name in ("aten::matmul", "aten::mm")
    ]
    assert on_gpu == [(180 * MS, 0), (180 * MS, 180 * MS)]
    kernel = [rows["kernel"][key] for key in ("kind", "count", "time_ns", "launched_by")]
    assert kernel == ["kernel", 2, 180 * MS, "aten::mm"]


def test_queued_work_goes_to_the_line_that_launched_it(kineto):
    x = torch.ones(400, 400)
    with proflens.record("gpu_time") as run:
        for _ in range(2):
            product = x @ x
            value = (time.sleep(0.002), product[0, 0].item(), time.sleep(0.002))
    report = run.profile.to_dict()
    assert value[1] == 400
    assert [line(report, text)["gpu_time_ns"] for text in ("x @ x", ".item()", "for _")] == [
        180 * MS,
        2 * MS,
        0,
    ]
    assert "kernels that a line launched" in report["notices"][0]


def test_a_running_torch_profiler_has_priority(gpu, monkeypatch):
    monkeypatch.setattr(torch.cuda, "_lazy_call", lambda start: start())
    with torch.autograd.profiler.profile() as theirs, proflens.record("gpu_time") as run:
        torch.ones(2, 2).mm(torch.ones(2, 2))
    assert "aten::mm" in [event.name for event in theirs.function_events]
    assert "another torch.profiler was running" in run.profile.to_dict()["notices"][0]


def test_a_torch_profiler_that_starts_later_takes_over(kineto):
    x = torch.ones(400, 400)
    with proflens.record("gpu_time") as run:
        before = x @ x
        with kineto(use_kineto=True) as theirs:
            before.sin()
    report = run.profile.to_dict()
    assert {event.name for event in theirs.function_events} == {"aten::sin"}
    assert line(report, "before =")["gpu_time_ns"] == 90 * MS
    assert any("until the program started its own torch.profiler" in notice for notice in report["notices"])


@pytest.mark.parametrize(
    "name",
    ["a100_alexnet.pt.trace.json.gz", "a100_nccl_basetime.pt.trace.json.gz", "h100_2026_small.pt.trace.json"],
)
def test_the_join_on_real_traces(name):
    """Each outermost operator plays a line. The oracle tries every operator for every launch."""
    if not (TRACES / name).exists():
        pytest.skip("needs the shared traces")
    with (gzip.open if name.endswith(".gz") else open)(TRACES / name, "rb") as file:
        raw = [event for event in json.load(file)["traceEvents"] if event["ph"] == "X"]
    for event in raw:
        event["start"], event["length"] = round(event["ts"] * 1000), round(event["dur"] * 1000)

    spans, lines = {}, []
    operators = sorted(
        (e for e in raw if e["cat"] == "cpu_op"), key=lambda e: (e["tid"], e["start"], -e["length"])
    )
    for number, event in enumerate(operators, 1):
        thread = spans.setdefault(event["tid"], array("q"))
        if not thread or event["start"] >= thread[-2]:
            thread.extend((event["start"], event["start"] + event["length"], number))
            lines.append((event["tid"], *thread[-3:]))
    timelines = {tid: gpu_kernels.Timeline(thread.tobytes()) for tid, thread in spans.items()}

    work = ("kernel", "gpu_memcpy", "gpu_memset")
    on_gpu = (*work, "cuda_sync", "gpu_user_annotation")
    events = [
        kineto_event(
            e["name"],
            e["cat"] in on_gpu,
            e["args"].get("correlation", 0),
            e["tid"],
            e["start"],
            e["length"],
            e["cat"] == "gpu_user_annotation",
        )
        for e in raw
        if e["cat"] in (*on_gpu, "cuda_runtime", "cuda_driver")
    ]
    found = gpu_kernels.time_by_line(events, timelines, gpu_kernels.Timeline(b""), lambda ns: ns)

    expected = Counter()
    launches = {e["args"]["correlation"]: e for e in raw if e["cat"] in ("cuda_runtime", "cuda_driver")}
    for event in (e for e in raw if e["cat"] in work):
        launch = launches.get(event["args"]["correlation"], {"tid": None})
        holders = [
            number
            for tid, start, end, number in lines
            if tid == launch["tid"] and start <= launch["start"] <= end - launch["length"]
        ]
        expected[holders[-1] if holders else 0] += event["length"]
    assert sum(found.values()) == sum(expected.values()) > 0
    assert found == dict(expected)


def notices(run):
    return " ".join(run.profile.to_dict()["notices"])


def test_a_range_is_timed_on_the_only_card_in_use(gpu, monkeypatch):
    cards = []
    monkeypatch.setattr(torch._C, "_cuda_hasPrimaryContext", lambda card: card == 1, raising=False)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "current_stream", cards.append)
    with proflens.record("gpu_time") as run, proflens.Range("step"):
        gpu.launch(MS)
    assert (calls(run.profile.to_dict(), "step")[0]["gpu_time_ns"], set(cards)) == (MS, {1})


def test_a_range_that_is_older_than_cuda_says_why_it_has_no_time(gpu, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: gpu.queued_ns > 0)
    with proflens.record("gpu_time") as run, proflens.Range("main"):
        gpu.launch(MS)
    assert calls(run.profile.to_dict(), "main")[0]["gpu_time_ns"] is None
    assert "opened before the program first used its GPU" in notices(run)


def test_no_event_is_read_while_another_thread_captures(gpu, monkeypatch):
    with proflens.record("gpu_time") as run, monkeypatch.context() as meanwhile:
        meanwhile.setattr(_native, "gpu_is_capturing", lambda: True)
        meanwhile.setattr(Event, "query", refuse_to_wait)
        for _ in range(200):
            with proflens.Range("load"):
                gpu.launch(MS)
    assert calls(run.profile.to_dict(), "load")[0]["gpu_time_ns"] == 200 * MS


def test_a_forked_child_destroys_no_event(gpu, monkeypatch):
    parent = os.getpid()
    monkeypatch.setattr(Event, "__del__", lambda _: os.getpid() == parent or os._exit(9), raising=False)
    with proflens.record("modules", "gpu_time"):
        queues(gpu, MS, 0)(leaf())
        child = os.fork() or os._exit(0)
        assert os.waitpid(child, 0)[1] == 0


def test_a_trace_that_kineto_cut_short_is_not_taken_for_the_whole(kineto, monkeypatch):
    monkeypatch.setattr(torch.autograd, "_is_kineto_stopped", lambda: True, raising=False)
    with proflens.record("gpu_time") as run:
        torch.ones(2, 2).mm(torch.ones(2, 2))
    assert "only for the first part of the run" in notices(run)


def test_compiled_code_is_not_told_that_a_profiler_runs(kineto):
    with proflens.record("gpu_time"):
        assert torch._C._autograd._profiler_enabled()
        assert not torch.autograd.profiler._is_profiler_enabled


def test_a_torch_profiler_that_is_warming_up_has_priority(gpu, monkeypatch):
    monkeypatch.setattr(torch.cuda, "_lazy_call", lambda start: start())
    theirs = torch.autograd.profiler.profile(use_kineto=True)
    theirs._prepare_trace()
    with proflens.record("gpu_time") as run:
        pass
    theirs._start_trace()
    theirs.__exit__(None, None, None)
    assert "another torch.profiler was running" in notices(run)


def test_a_fault_on_the_gpu_costs_only_its_times(kineto, monkeypatch):
    def fail(*_):
        raise RuntimeError("device-side assert triggered")

    with proflens.record("modules", "gpu_time") as run:
        for _ in range(3):
            nn.Identity()(leaf())
        monkeypatch.setattr(Event, "query", fail)
    assert by_path(run.profile)[""]["calls"] == 3
    assert "device-side assert" in notices(run)
    assert not torch._C._autograd._profiler_enabled()
