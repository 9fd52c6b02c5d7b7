"""The real hook, fed by a stand-in for torch's CUDA allocator; and polling, on made-up statistics."""

import ctypes
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from programs import MIB, calls, line

import proflens
from proflens.recorder import _native

STAND_IN = """
#include <pthread.h>
#include <cstddef>
#include <cstdint>
#include <thread>
namespace c10 {
struct Device { int8_t type, index; };
void reportMemoryUsageToProfiler(void*, int64_t, size_t, size_t, Device);
}
static size_t allocated[8], reserved[8];
extern "C" void change(int device, long address, long size) {
  allocated[device] += size;
  while (reserved[device] < allocated[device]) reserved[device] += 64 << 20;
  c10::Device cuda{1, int8_t(device)};
  c10::reportMemoryUsageToProfiler((void*)address, size, allocated[device], reserved[device], cuda);
}
extern "C" void change_in_thread(int device, long address, long size) {
  std::thread(change, device, address, size).join();
}
extern "C" void call_in_thread(const char* name, void (*function)()) {
  std::thread([=] { pthread_setname_np(pthread_self(), name), function(); }).join();
}
"""


@pytest.fixture(scope="module")
def allocator(tmp_path_factory):
    folder, libraries = tmp_path_factory.mktemp("stand_in"), Path(torch.__file__).parent / "lib"
    (folder / "stand_in.cpp").write_text(STAND_IN)
    link = [f"-L{libraries}", "-lc10", f"-Wl,-rpath,{libraries}", "-pthread"]
    subprocess.run(
        ["c++", "-shared", "-fPIC", "stand_in.cpp", "-o", "stand_in.so", *link], cwd=folder, check=True
    )
    library = ctypes.CDLL(str(folder / "stand_in.so"))
    library.change.argtypes = library.change_in_thread.argtypes = [ctypes.c_int, ctypes.c_long, ctypes.c_long]
    return library


def figures(allocated, net, peak, rise, reserved_peak):
    return {name: value * MIB for name, value in locals().items()}


def test_each_device_gets_its_own_exact_figures(allocator):
    def callee():
        allocator.change(1, 0x2000, 90 * MIB), allocator.change(1, 0x2000, -90 * MIB)

    with proflens.record("gpu_memory") as run:
        allocator.change(1, 0x1000, 10 * MIB)
        callee()
        allocator.change(3, 0x1000, 5 * MIB)
        allocator.change(1, 0x1000, -10 * MIB)
    report = run.profile.to_dict()
    assert line(report, "(1, 0x1000, 10")["memory"] == {"cuda:1": figures(10, 10, 10, 10, 64)}
    inside = {"cuda:1": figures(90, 0, 100, 90, 128)}
    assert line(report, "0x2000")["memory"] == line(report, " callee()")["memory"] == inside
    assert calls(report, "callee")[0]["memory"] == inside
    assert line(report, "change(3")["memory"]["cuda:3"] == figures(5, 5, 5, 5, 64)
    peak = report["memory"]["cuda:1"]
    assert (peak["peak"], peak["line"]) == (100 * MIB, line(report, "0x2000")["line"])
    assert [block["bytes"] for block in peak["blocks"]] == [90 * MIB, 10 * MIB]
    assert (set(report["memory"]), report["notices"]) == ({"cuda:1", "cuda:3"}, [])
    assert "cuda:1" in str(run.profile)


def test_what_autograds_thread_allocates_goes_to_the_line_that_waits_for_it(allocator):
    with proflens.record() as run:
        allocator.change_in_thread(2, 0x1000, 7 * MIB), allocator.change_in_thread(2, 0x1000, -7 * MIB)
    assert line(run.profile.to_dict(), "in_thread")["memory"]["cuda:2"] == figures(7, 0, 7, 7, 64)


@pytest.mark.parametrize("measured", [True, False])
@pytest.mark.parametrize(("thread", "rise"), [(b"pt_autograd_2", 7 * MIB), (b"another", 0)])
def test_so_does_what_it_allocates_in_python_code(allocator, thread, rise, measured):
    """As in a checkpoint's or a compiled graph's backward pass."""

    def backward():
        allocator.change(2, 0x1000, 7 * MIB), allocator.change(2, 0x1000, -7 * MIB)

    callback = ctypes.CFUNCTYPE(None)(backward)
    with proflens.record("gpu_memory", exclude=[] if measured else [backward]) as run:
        allocator.call_in_thread(thread, callback)
    report = run.profile.to_dict()
    waiting = line(report, "call_in_thread")
    assert waiting["memory"].get("cuda:2", {}).get("rise", 0) == rise
    at_peak = line(report, "0x1000")["line"] if measured else waiting["line"] if rise else None
    assert report["memory"]["cuda:2"]["line"] == at_peak


class Statistics:
    """Answers as torch.cuda does for an allocator without events, and fails on what would disturb it."""

    def __init__(self, monkeypatch):
        self.bytes = {"current": 2 * MIB, "peak": 2 * MIB, "allocated": 2 * MIB, "freed": 0}
        monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
        answers = {
            "is_initialized": lambda: True,
            "device_count": lambda: 2,
            "get_allocator_backend": lambda: "cudaMallocAsync",
            "get_device_properties": lambda index: SimpleNamespace(name="Stand-in", total_memory=2**34),
            "memory_stats_as_nested_dict": self.of_device,
        }
        forbidden = dict.fromkeys(["synchronize", "empty_cache", "reset_peak_memory_stats"], pytest.fail)
        for name, answer in (answers | forbidden).items():
            monkeypatch.setattr(torch.cuda, name, answer)

    def of_device(self, index):
        allocated = dict(self.bytes) if index == 1 else dict.fromkeys(self.bytes, 0)
        reserved = dict.fromkeys(self.bytes, 64 * MIB * index)
        return {"allocated_bytes": {"all": allocated}, "reserved_bytes": {"all": reserved}, "num_ooms": 0}

    def change(self, *sizes):
        for size in sizes:
            self.bytes["current"] += size * MIB
            self.bytes["allocated" if size > 0 else "freed"] += abs(size) * MIB
            self.bytes["peak"] = max(self.bytes["peak"], self.bytes["current"])


def test_polling_gives_sums_and_record_peaks_and_the_report_ends_with_the_summary(monkeypatch):
    card = Statistics(monkeypatch)
    with proflens.record("gpu_memory", exclude=[Statistics]) as run:
        card.change(10, 30, -30)
        card.change(4, -4, 1)
    report = run.profile.to_dict()
    assert line(report, "(10, 30")["memory"] == {"cuda:1": figures(40, 10, 42, 40, 64)}
    assert line(report, "(4, -4")["memory"] == {"cuda:1": figures(5, 1, 13, 1, 64)}
    polled, host_times = report["notices"]
    assert "polled" in polled and "the host's" in host_times
    summary = str(run.profile).rpartition("Stand-in")[2]
    assert "42.0 MiB" in summary and "Allocated" in summary


@pytest.mark.parametrize("measures", [(), ("samples", "lines")])
def test_without_events_samples_give_the_peak_and_blame_no_line(monkeypatch, tmp_path, measures):
    card = Statistics(monkeypatch)
    with proflens.record(*measures) as run:
        card.change(10, 30, -30)
        card.change(4, -4, 1)
    report = run.profile.to_dict()
    peak = report["memory"]["cuda:1"]
    assert (peak["peak"], peak["line"], peak["at_ns"]) == (42 * MIB, None, None)
    assert [row for row in report["lines"] + report["calls"] if "cuda:1" in row["memory"]] == []
    assert any("GPU memory has no lines" in notice for notice in report["notices"])
    assert "42.0 MiB" in str(run.profile)
    run.profile.save(tmp_path / "page.html")  # which must do without a curve


def test_what_cuda_malloc_async_does_not_count_is_absent(monkeypatch):
    card = Statistics(monkeypatch)
    card.bytes["allocated"] = 0
    with proflens.record("gpu_memory") as run:
        pass
    rows = run.profile.to_dict()["allocator_stats"]
    assert [(row["name"], row["peak"], row["allocated"]) for row in rows] == [
        ("allocated_bytes", 2 * MIB, None),
        ("reserved_bytes", 64 * MIB, None),
    ]


@pytest.mark.parametrize("reports", [True, False])
def test_a_hook_that_is_never_called_is_named(monkeypatch, allocator, reports):
    card, status = Statistics(monkeypatch), _native.status
    monkeypatch.setattr(torch.cuda, "get_allocator_backend", lambda: "native")
    monkeypatch.setattr(_native, "status", lambda: status() | {"gpu_allocator_slots": 1})
    with proflens.record("gpu_memory") as run:
        card.change(10, -10)
        if reports:
            allocator.change(1, 0x1000, 10 * MIB), allocator.change(1, 0x1000, -10 * MIB)
    assert ("reported none of its events" in str(run.profile.to_dict()["notices"])) != reports
