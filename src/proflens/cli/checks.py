"""The live tests of `proflens doctor`. Each returns what it found, or raises."""

import importlib
import mmap
import os
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from proflens.api.recording import Recording, record
from proflens.recorder import _native, wrappers

_SIZE = 8 << 20


class Absent(Exception):
    """There is nothing to test on this machine; the message says why."""


def expect(condition: bool, fault: str) -> None:
    if not condition:
        raise RuntimeError(fault)


def import_torch() -> Any:
    try:
        return importlib.import_module("torch")
    except ImportError:
        raise Absent("torch is not installed") from None


def _clock() -> str:
    ticks, start = _native.ticks(), time.monotonic_ns()
    time.sleep(0.02)
    ticks, elapsed = _native.ticks() - ticks, time.monotonic_ns() - start
    status = _native.status()
    expect(abs(ticks * status["ns_per_tick"] / elapsed - 1) < 0.5, "it disagrees with the system's clock")
    return f"{status['clock']}, {status['ns_per_tick']:.2f} ns per tick"


def _count_to(limit: int) -> None:
    for _ in range(limit):
        pass


def _lines_and_calls() -> str:
    with record("time", include=[_count_to]) as run:
        _count_to(1000)
        _count_to(1000)
    report = run.profile.to_dict()
    lines = [row for row in report["lines"] if row["function"] == "_count_to"]
    expect([row["hits"] for row in lines] == [2002, 2000], "a loop's hits are wrong; is a debugger attached?")
    expect([row["count"] for row in report["calls"] if row["name"] == "_count_to"] == [2], "calls are missed")
    return f"{_native.status()['engine']}, about {lines[1]['overhead_ns'] / 2000:.0f} ns for each line"


def _expect_peak(allocate: Callable[[], object], device: str = "cpu") -> None:
    allocate()  # whatever the first use loads is not under test
    with record("memory" if device == "cpu" else "gpu_memory", include=[allocate]) as run:
        allocate()
    rows = [row["memory"].get(device, {}) for row in run.profile.to_dict()["lines"]]
    seen = max((row.get("rise", 0) for row in rows), default=0)
    expect(0.95 < seen / _SIZE < 1.1, f"{_SIZE:,} bytes were allocated, but {seen:,} were seen")


def _python_objects() -> str:
    _expect_peak(lambda: [bytes(215) for _ in range(_SIZE // 264)])
    return "counted one by one" if _native.status()["small_objects"] else "counted by the arena"


def _native_heap() -> str:
    _expect_peak(lambda: np.empty(_SIZE, np.uint8))
    _expect_peak(lambda: mmap.mmap(-1, _SIZE))
    return "malloc and mmap are seen"


def _cpu_tensors() -> str:
    torch = import_torch()
    _expect_peak(lambda: torch.empty(_SIZE, dtype=torch.uint8))
    hooked = _native.status()["cpu_tensor_slots"]
    return f"torch {torch.__version__}, seen {'at its allocator' if hooked else 'through malloc'}"


def _tensor_owners() -> str:
    import_torch()
    from proflens.recorder.probes.explainer import ownership

    known = ownership.check_torch() is not None
    expect(
        known, "this torch counts a tensor's users in an unknown way, so no savings are offered for tensors"
    )
    return "torch's use counts are understood, so savings can be proved"


def _gpu_memory() -> str:
    torch = import_torch()
    if not torch.cuda.is_available():
        built = torch.backends.cuda.is_built()
        raise Absent("torch finds no CUDA device" if built else "this torch is built without CUDA")
    _expect_peak(lambda: torch.empty(_SIZE, dtype=torch.uint8, device="cuda:0"), "cuda:0")
    hooked = _native.status()["gpu_allocator_slots"] and torch.cuda.get_allocator_backend() == "native"
    return f"{torch.cuda.get_device_name(0)}, {'from allocator events' if hooked else 'polled between lines'}"


def _native_counts(run: Recording) -> dict[str, int]:
    return {row["name"]: row["count"] for row in run.profile.to_dict()["calls"] if row["kind"] == "native"}


def _malloc_calls() -> str:
    with record("ranges", wrap="malloc") as run:
        bytearray(_SIZE)
    expect(bool(_native_counts(run).keys() & {"malloc", "realloc"}), "a call of malloc was not seen")
    return "calls and bytes are seen"


def _openmp() -> str:
    torch = import_torch()
    if not torch.backends.openmp.is_available() or torch.get_num_threads() < 2:
        raise Absent("torch starts no OpenMP threads here, so there is no region to try")
    with record("ranges", wrap="openmp") as run:
        torch.ones(_SIZE)
    expect("omp parallel" in _native_counts(run), "a parallel region of torch's was not seen")
    return "torch's parallel regions are seen"


def _mpi() -> str:
    """Starting MPI outside its launcher can hang, so this only loads it."""
    try:
        importlib.import_module("mpi4py").rc.initialize = False
        mpi = importlib.import_module("mpi4py.MPI")
    except (ImportError, RuntimeError):
        raise Absent("mpi4py is not installed, or finds no MPI library") from None
    slots = _native.hook_wrappers(wrappers.NAMES.index("mpi"))
    expect(slots > 0, "mpi4py's calls cannot be patched; is MPI linked statically?")
    return f"{mpi.get_vendor()[0]}: patched in {slots} places, but not called"


def _nccl() -> str:
    if not getattr(import_torch().distributed, "is_nccl_available", bool)():
        raise Absent("this torch is built without NCCL")
    slots = _native.hook_wrappers(wrappers.NAMES.index("nccl"))
    if not slots:
        raise Absent("this torch has NCCL linked in statically, where its calls cannot be seen")
    return f"patched in {slots} places, but not called"


def _collectives() -> str:
    torch = import_torch()
    distributed = torch.distributed
    if not distributed.is_available() or not distributed.is_gloo_available():
        raise Absent("this torch is built without torch.distributed or gloo")
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)
    try:
        with record("calls") as run:
            distributed.all_reduce(torch.ones(100))
    finally:
        distributed.destroy_process_group()
    report = run.profile.to_dict()
    rows = report["communication"]
    expect(
        [row["bytes"] for row in rows] == [400], " ".join(["an all_reduce was not seen.", *report["notices"]])
    )
    expect(rows[0]["time_ns"] is not None, "counts and bytes are seen, but not when a collective ends")
    expect("c10d::Work::wait" in _native_counts(run), "collectives are seen, but not the wait for them")
    return "counts, bytes, time and waiting are seen, with gloo"


CHECKS: dict[str, Callable[[], str]] = {
    "clock": _clock,
    "lines and calls": _lines_and_calls,
    "Python objects": _python_objects,
    "native heap": _native_heap,
    "CPU tensors": _cpu_tensors,
    "tensor owners": _tensor_owners,
    "GPU memory": _gpu_memory,
    "torch.distributed": _collectives,
    "--wrap malloc": _malloc_calls,
    "--wrap openmp": _openmp,
    "--wrap mpi": _mpi,
    "--wrap nccl": _nccl,
}
