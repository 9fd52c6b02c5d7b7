"""What is assumed of torch's CUDA allocator, of CUDA events and of Kineto."""

from typing import Any

from proflens.cli.checks import SIZE, Absent, check, expect, expect_rise, import_torch
from proflens.cli.checks.pytorch import train


def _torch_with_card() -> Any:
    torch = import_torch()
    if not torch.cuda.is_available():
        built = torch.backends.cuda.is_built()
        raise Absent("torch finds no CUDA device" if built else "this torch is built without CUDA")
    return torch


@check("GPU memory")
def _gpu_memory() -> str:
    torch = _torch_with_card()
    kept = []  # polling sees no temporary below an earlier peak
    report = expect_rise(lambda: kept.append(torch.empty(SIZE, dtype=torch.uint8, device="cuda:0")), "cuda:0")

    class Allocating(torch.autograd.Function):  # type: ignore[misc,name-defined]
        forward = staticmethod(lambda _, tensor: tensor.clone())
        backward = staticmethod(lambda _, gradient: kept.append(gradient.new_empty(SIZE // 4)))

    leaf = torch.ones(1, device="cuda:0", requires_grad=True)
    expect_rise(lambda: Allocating.apply(leaf).backward(), "cuda:0")  # on a thread of autograd's
    polled = any("polled" in notice for notice in report["notices"])
    return f"{torch.cuda.get_device_name(0)}, {'polled between lines' if polled else 'from allocator events'}"


@check("GPU time")
def _gpu_time() -> str:
    _torch_with_card()
    report = train(1, "gpu_time", device="cuda:0")
    for rows in ("modules", "calls", "lines"):
        expect(any(row["gpu_time_ns"] for row in report[rows]), f"{rows} have no GPU time", report)
    return "CUDA events for modules and ranges, Kineto for lines"
