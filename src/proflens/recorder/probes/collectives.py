"""torch.distributed's collectives, seen at the dispatcher, which those of DDP and of compiled code pass too.

Each c10d operator gets a kernel that describes the call and passes it on. Other operators are untouched.
The kernels stay once registered, because another thread may be inside one; idle, they only pass calls on.

For `send`, `recv` and `monitored_barrier`, the time is that spent waiting for them.
"""

from __future__ import annotations

import sys

from proflens.base import notices
from proflens.recorder import _native, interruptions, metadata, wrappers
from proflens.recorder.probes import ranks

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# The name in reports, and the places of the arguments that hold the data: the first that is not empty counts.
_OPERATORS: dict[str, tuple[str, tuple[int, ...]]] = {
    "allreduce_": ("all_reduce", (0,)),
    "allreduce_coalesced_": ("all_reduce", (0,)),
    "broadcast_": ("broadcast", (0,)),
    "reduce_": ("reduce", (0,)),
    "allgather_": ("all_gather", (1,)),
    "_allgather_base_": ("all_gather", (1,)),
    "allgather_coalesced_": ("all_gather", (1,)),
    "allgather_into_tensor_coalesced_": ("all_gather", (1,)),
    "gather_": ("gather", (1,)),
    "gather_into_tensor_": ("gather", (1,)),
    "scatter_": ("scatter", (1, 0)),
    "reduce_scatter_": ("reduce_scatter", (1,)),
    "_reduce_scatter_base_": ("reduce_scatter", (1,)),
    "reduce_scatter_tensor_coalesced_": ("reduce_scatter", (1,)),
    "alltoall_": ("all_to_all", (1,)),
    "alltoall_base_": ("all_to_all", (1,)),
    "send": ("send", (0,)),
    "recv_": ("recv", (0,)),
    "recv_any_source_": ("recv", (0,)),
    "barrier": ("barrier", ()),
    "monitored_barrier_": ("monitored_barrier", ()),
}


_library: Any = None  # the kernels last as long as this does


class Probe(ranks.Probe):
    """Does nothing until the program has a process group."""

    def note(self, group: Any) -> None:
        if group is None:
            return
        torch = sys.modules["torch"]
        try:
            if _library is None:
                _register(torch)
        except Exception as error:
            interruptions.pass_on(error)
            self.context.notice(notices.COLLECTIVES_FAILED(error=error))
            return
        if not _native.hook_wrappers(wrappers.TORCH_COLLECTIVES) and torch.distributed.is_gloo_available():
            self.context.notice(notices.GLOO_NOT_HOOKED())
        if not _native.hook_wrappers(wrappers.TORCH_WAITS):
            self.context.notice(notices.WAITS_NOT_HOOKED())


def _register(torch: Any) -> None:
    global _library
    from functools import partial

    _hide_from_compiler(torch._C._dynamo.eval_frame)
    key = torch._C.DispatchKey.BackendSelect
    below = torch._C._dispatch_keyset_full_after(key)
    library = torch.library.Library("c10d", "IMPL")
    for operator, (name, places) in _OPERATORS.items():
        if hasattr(torch.ops.c10d, operator):
            overload = getattr(torch.ops.c10d, operator).default
            describe = partial(_describe, torch, name, places)
            kernel = partial(_native.run_collective, describe, overload._handle.redispatch_boxed, below)
            library.impl(overload, kernel, key.name, with_keyset=True)
    _library = library


def _hide_from_compiler(frames: Any) -> None:
    """As `torch.compiler.disable` would, but that imports all of Dynamo."""
    for function in (_describe, _size_of):
        if hasattr(frames, "set_code_exec_strategy"):
            skip = frames._FrameAction.SKIP
            frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))
        else:
            frames.skip_code(function.__code__)


def _describe(
    torch: Any, name: str, places: tuple[int, ...], keys: Any, *arguments: Any
) -> tuple[str, int] | None:
    try:
        if keys.has(torch._C.DispatchKey.Meta):  # it is being traced, and sends nothing
            return None
        # Tensors, or lists of them, come first in every operator. The first object is the group.
        for argument in arguments:
            if isinstance(argument, torch.ScriptObject):
                group = torch.distributed.ProcessGroup.unbox(argument)
                break
        size = 0 if places else -1
        for place in places:
            size = size or _size_of(arguments[place])
        first = arguments[0] or arguments[1] if isinstance(arguments[0], list) else arguments[0]
        while isinstance(first, list):
            first = first[0]
        return f"{group._get_backend(first.device).name()}:{name}", size
    except Exception as error:
        interruptions.pass_on(error)
        metadata.notify_all(notices.COLLECTIVE_FAILED(name=name, error_type=type(error).__name__))
        return None


def _size_of(data: Any) -> int:
    if not isinstance(data, list):
        return _size_of([data._indices(), data._values()]) if data.is_sparse else int(data.nbytes)
    size = 0
    for item in data:
        size += _size_of(item)
    return size
