"""What is assumed of OpenMP, MPI, NCCL and NVTX."""

import importlib
from unittest import mock

from proflens.annotations import Range, nvtx_bridge
from proflens.cli.checks import SIZE, Absent, call_names, check, expect, import_torch, report_of
from proflens.recorder import _native, wrappers


def _patched_slots(library: str) -> int:
    return _native.hook_wrappers(wrappers.NAMES.index(library))


@check("--wrap openmp")
def _openmp() -> str:
    torch = import_torch()
    if not torch.backends.openmp.is_available():
        raise Absent("this torch is built without OpenMP, so there is no region to try")
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        report = report_of(lambda: torch.ones(SIZE), "ranges", wrap="openmp")
    finally:
        torch.set_num_threads(threads)
    expect("omp parallel" in call_names(report, "native"), "a parallel region was not seen", report)
    return "torch's parallel regions are seen"


@check("--wrap mpi")
def _mpi() -> str:
    """Starting MPI outside its launcher can hang, so this only loads it."""
    try:
        importlib.import_module("mpi4py").rc.initialize = False
        mpi = importlib.import_module("mpi4py.MPI")
    except (ImportError, RuntimeError):
        raise Absent("mpi4py is not installed, or finds no MPI library") from None
    slots = _patched_slots("mpi")
    expect(slots, "mpi4py's calls cannot be patched; is MPI linked statically?")
    expect(not _native.mpi_is_unknown(), "this library's ABI is not known, so its calls have no bytes")
    return f"{mpi.get_vendor()[0]}: patched in {slots} places, but not called"


@check("--wrap nccl")
def _nccl() -> str:
    if not getattr(import_torch().distributed, "is_nccl_available", bool)():
        raise Absent("this torch is built without NCCL")
    slots = _patched_slots("nccl")
    expect(slots, "torch's calls cannot be patched; is NCCL linked statically?")
    return f"patched in {slots} places, but not called"


@check("NVTX")
def _nvtx() -> str:
    """A tool can only be attached as a process starts, so this follows a range as far as NVIDIA's package."""
    try:
        nvtx = importlib.import_module("nvtx")
    except ModuleNotFoundError:
        raise Absent("the nvtx package is not installed") from None
    if not nvtx.enabled():
        raise Absent("NVTX_DISABLE is set")
    with mock.patch.object(nvtx, "push_range", wraps=nvtx.push_range) as push:
        nvtx_bridge.connect()
        try:
            with Range("trial"):
                pass
        finally:
            _native.set_range_listener(None)
    expect(push.call_args_list == [mock.call("trial")], "a range does not reach the nvtx package")
    return "ranges reach the nvtx package"
