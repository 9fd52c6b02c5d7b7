"""The collectives of a trace, with their sizes and their time on the GPU."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

import msgspec
import numpy as np

from proflens.importers.trace.schema import Args, Size
from proflens.model.activity import Collective
from proflens.model.nesting import Mask, nearest, pick, sums
from proflens.model.spans import Kernels, Spans

_KERNEL = re.compile(r"(?:void )?[nr]ccl(?:Symk?)?(?:Dev)?Kernel_?([A-Za-z]*)")
# Collectives over symmetric memory: PyTorch's, and the custom all-reduce of vLLM and SGLang.
_SYMMETRIC = re.compile(
    r"(?:void )?(?:\(anonymous namespace\)::|\w+::)*+(?:multimem_|one_shot_|two_shot_|(?=cross_))"
    r"(?:one_shot_)?(all_reduce|all_gather|reduce_scatter|reduce|cross_device_reduce)"
)
_ITEM_SIZES = {
    1: "bool byte char signedchar unsignedchar float8_e4m3fn float8_e5m2",
    2: "half bfloat16 short shortint",
    4: "float int",
    8: "double long longint longlong complexfloat complex<float>",
    16: "complexdouble complex<double>",
}
_ITEM_SIZE = {name: size for size, names in _ITEM_SIZES.items() for name in names.split()}
_MOST = 2**56


def message_bytes(args: Args) -> int | None:
    """The size of a collective's input, where the trace has its shape or element count."""
    if args.elements is not None and (item := _item_size(args.dtype or "")):
        return args.elements * item
    try:
        shapes = msgspec.json.decode(args.dims or args.old_dims, type=list[list[Size]], strict=False)
        items = [_item_size(name) for name in msgspec.json.decode(args.types, type=list[str])]
    except (msgspec.MsgspecError, UnicodeDecodeError):
        return None
    if not items or not all(items):
        return None
    size = sum(math.prod(shape[:64]) * item for shape, item in zip(shapes, items, strict=False))
    return size if 0 <= size <= _MOST else None


def _item_size(dtype: str) -> int:
    return _ITEM_SIZE.get(dtype.lower().removeprefix("c10::").replace(" ", ""), 0)


def communicates(kernels: Kernels) -> Mask:
    return np.array([bool(collective_of(name)[0]) for _, name in kernels.labels], bool)[kernels.label]


def collective_rows(spans: Spans, gpus: Sequence[Kernels], sizes: dict[int, int]) -> Iterator[Collective]:
    """A collective that launched kernels takes as long as they do: its own span only queues them."""
    is_collective = spans.of_kind("collective")
    rows = np.flatnonzero(is_collective)
    enclosing = nearest(spans.parent, is_collective)
    gpu_time = np.zeros(len(rows), np.int64)
    calls: defaultdict[tuple[str, str], list[tuple[int | None, int, int]]] = defaultdict(list)
    for kernels in gpus:
        chosen = communicates(kernels)
        owner = pick(enclosing, kernels.launch[chosen])
        time = (kernels.end_ns - kernels.start_ns)[chosen]
        gpu_time += sums(np.searchsorted(rows, owner[owner >= 0]), time[owner >= 0], len(rows))
        for label, alone in zip(kernels.label[chosen][owner < 0], time[owner < 0].tolist(), strict=True):
            backend, name = collective_of(kernels.labels[label][1])
            calls[backend, f"{name} (kernel only)" if backend == "nccl" else name].append((None, 0, alone))
    for row, on_gpu in zip(rows.tolist(), gpu_time.tolist(), strict=True):
        backend, _, name = spans.name(row).partition(":")
        size = sizes.get(int(spans.parent[row]), sizes.get(row))
        calls[backend, name].append((size, int(spans.end_ns[row] - spans.start_ns[row]), on_gpu))
    for (backend, name), found in calls.items():
        known = [size for size, _, _ in found if size is not None]
        yield Collective(
            process=spans.process,
            name=name,
            backend=backend,
            count=len(found),
            bytes=min(sum(known), 2**63 - 1) if len(known) == len(found) else None,
            time_ns=sum(on_gpu for _, _, on_gpu in found) or sum(on_cpu for _, on_cpu, _ in found),
        )


def collective_of(kernel: str) -> tuple[str, str]:
    """Its backend and name, or empty ones: `ncclKernel_AllReduce_RING_LL(...)` is nccl's `all_reduce`."""
    if found := _KERNEL.match(kernel):
        return "nccl", "_".join(re.findall("[A-Z][a-z]*", found[1])).lower() or "unnamed"
    if found := _SYMMETRIC.match(kernel):
        return "symmetric memory", found[1].replace("cross_device", "all")
    return "", ""
