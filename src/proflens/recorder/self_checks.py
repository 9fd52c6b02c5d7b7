"""What a recording could not see, said in its notices."""

from __future__ import annotations

import sys

from proflens.base import measures, notices
from proflens.recorder import _native, components, unmatched_filters

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from proflens.recorder.context import Context
    from proflens.recorder.settings import Settings


def host_times(context: Context) -> list[notices.Sentence]:
    is_initialized = getattr(sys.modules.get("torch.cuda"), "is_initialized", bool)
    return [notices.HOST_TIMES()] if is_initialized() and "gpu_time" not in context.request.measures else []


def run(context: Context, settings: Settings, before: _native._Status) -> Iterator[notices.Sentence]:
    status = _native.status()
    if "samples" in context.request.measures:
        yield from _sampler_limits(status)
    if measures.FREE_THREADED:
        yield from _free_threaded_limits(context)
    yield from host_times(context)
    if settings.cpu_memory and not status["malloc_slots"]:
        yield notices.MALLOC_NOT_HOOKED()
    if settings.cpu_memory and not settings.sampled_memory and not status["small_objects"]:
        yield notices.SMALL_OBJECTS_NOT_COUNTED()
    if settings.cpu_memory and hasattr(sys.modules.get("torch._C"), "_TensorBase"):
        if not status["cpu_tensor_slots"]:
            yield notices.TENSOR_ALLOCATOR_NOT_HOOKED()
        if not status["tensor_shape_slots"]:
            yield notices.NO_TENSOR_SHAPES()
    if status["foreign_hooks"] > before["foreign_hooks"]:
        yield notices.HOOK_TAKEN()
    if status["refused_resizes"] > before["refused_resizes"] and settings.lines:
        yield notices.TRACING_REFUSED_RESIZE()
    if status["deep_stacks"] > before["deep_stacks"] and (settings.lines or settings.calls):
        yield notices.DEEP_RECURSION()
    for name in dict.fromkeys(context.session.ranges_left_open() if context.role == "main" else ()):
        yield notices.RANGE_LEFT_OPEN(name=name)
    for name in components.unreadable_in_use():
        yield notices.COMPONENT_UNAVAILABLE(name=name)
    if context.role == "main":
        yield from unmatched_filters.find(context.request)


def _free_threaded_limits(context: Context) -> Iterator[notices.Sentence]:
    asked = context.request.asked
    if asked & {"lines", "calls", "memory"}:
        yield notices.FREE_THREADED_NOT_TRACED()
    if "samples" in context.request.measures:
        yield notices.FREE_THREADED_MEMORY()
        if "torch" in sys.modules or asked & {"gpu_memory", "gpu_time", "modules", "operators"}:
            yield notices.FREE_THREADED_TORCH()


def _sampler_limits(status: _native._Status) -> Iterator[notices.Sentence]:
    if not status["sampler_thread"]:
        yield notices.SAMPLER_NOT_STARTED()
    elif not status["sampler_reads"]:
        yield notices.SAMPLER_CANNOT_READ()
    else:
        if not status["thread_states"]:
            yield notices.THREAD_STATES_ESTIMATED()
        if not status["native_frames"]:
            yield notices.NO_NATIVE_FRAMES()
