"""What a recording could not see, said in its notices."""

from __future__ import annotations

import sys

from proflens.recorder import _native, components, unmatched_filters

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from proflens.recorder.recorder import Recorder

HOST_TIMES = (
    "This program uses a GPU, and these times are the host's: queued work is charged to whatever waits "
    "for it later. Add the `gpu_time` measure for the GPU's own times."
)


def host_times(recorder: Recorder) -> list[str]:
    is_initialized = getattr(sys.modules.get("torch.cuda"), "is_initialized", bool)
    return [HOST_TIMES] if is_initialized() and "gpu_time" not in recorder.request.measures else []


def notices(recorder: Recorder, before: _native._Status) -> Iterator[str]:
    status, settings = _native.status(), recorder.settings
    yield from host_times(recorder)
    if settings.cpu_memory and not status["malloc_slots"]:
        yield "Only Python's small objects and tensors are counted: malloc could not be hooked."
    if settings.cpu_memory and not status["small_objects"]:
        yield (
            "Small Python objects are not counted one by one, because tracemalloc or PYTHONMALLOC has "
            "replaced Python's allocator."
        )
    if settings.cpu_memory and hasattr(sys.modules.get("torch._C"), "_TensorBase"):
        if not status["cpu_tensor_slots"]:
            yield "Tensors are counted only where they come from malloc: torch's allocator was not found."
        if not status["tensor_shape_slots"]:
            yield "Temporary tensors have no shape: this torch makes them in an unknown way."
    if status["foreign_hooks"] > before["foreign_hooks"]:
        yield (
            "Another tool (a debugger, a profiler or torch.compile) held one of the interpreter's hooks, so "
            "some calls may be missing. Start the recording before that tool."
        )
    if status["deep_stacks"] > before["deep_stacks"] and (settings.lines or settings.calls):
        yield "Recursion took over half of a thread's stack; other threads were not fully recorded meanwhile."
    for name in dict.fromkeys(recorder.session.ranges_left_open() if recorder.role == "main" else ()):
        yield f"The range {name!r} was still open when the recording ended, and was closed there."
    for name in components.unreadable_in_use():
        yield f"The component {name} is missing: this system does not provide it."
    if recorder.role == "main":
        yield from unmatched_filters.notices(recorder.request)
