"""One name for each device, which a trace's kernels and its memory events do not always agree on."""

from collections.abc import Collection

from proflens.importers.trace.collector import Collector
from proflens.importers.trace.schema import Header


def kernel_devices(found: Collector, header: Header) -> tuple[dict[int, str], bool]:
    """By the collector's number, and whether they are the names that torch uses.

    A kernel says only its index, so the collector calls its device `cuda`.
    """
    names = list(found.devices)
    numbers = sorted(found.kernel_devices, key=lambda number: _index(names[number]))
    with_memory = sorted({names[number] for number, _ in found.memory} - {"cpu"}, key=_index)
    kinds = {name.partition(":")[0] for name in with_memory}
    kind = kinds.pop() if len(kinds) == 1 else "xpu" if found.has_xpu else "cuda"
    indices = [_index(names[number]) for number in numbers]
    is_sure = True
    if indices and any(what == "runtime" and name.startswith("hip") for what, name in found.span_labels):
        listed = sorted(position if gpu.id is None else gpu.id for position, gpu in enumerate(header.devices))
        matched = _without_cpus(indices, [_index(name) for name in with_memory], listed)
        indices, is_sure = matched or indices, bool(matched)
    return {number: f"{kind}:{index}" for number, index in zip(numbers, indices, strict=True)}, is_sure


def _without_cpus(nodes: list[int], *known: Collection[int]) -> list[int] | None:
    """ROCm's tracer counts the machine's CPU sockets before its GPUs, and torch does not."""
    return next((list(indices) for indices in known if len(indices) == len(nodes)), None)


def _index(device: str) -> int:
    return int(device.partition(":")[2])
