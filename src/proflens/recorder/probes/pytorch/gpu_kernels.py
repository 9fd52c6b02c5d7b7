"""GPU time of lines and operators: each of Kineto's kernels goes to those that were running at its launch."""

from __future__ import annotations

import gc
import os
import sys
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

from proflens.base import notices
from proflens.recorder import _native, interruptions
from proflens.recorder.probes.pytorch import kernel_operators

if TYPE_CHECKING:
    from proflens.recorder.context import Context

_MOST_SPANS = 2_000_000  # 48 MB
_SHORTEST_SPAN_NS = 1000  # no launch fits in less
_CLOCK_SKEW_NS = 10_000_000
_WAITS = ("Stream Sync", "Context Sync", "Event Sync", "Stream Wait Event")  # drawn on the GPU, but no work
# Every torch profiler calls one of these first.
_STARTERS = (
    ("torch.autograd.profiler", "_prepare_profiler"),
    ("torch.autograd.profiler", "_enable_profiler"),
    ("torch.autograd.profiler_legacy", "_enable_profiler_legacy"),
)

_tracing: list[KernelTracer] = []  # at most one, since a process has one Kineto


class Timeline:
    """When each line, or path of operators, ran on one thread: its start, end and id, as 64-bit integers."""

    def __init__(self, packed: bytes) -> None:
        numbers = memoryview(packed).cast("q")
        self._starts, self._ends, self._lines = numbers[0::3], numbers[1::3], numbers[2::3]

    def line_at(self, ticks: int) -> int:
        index = bisect_right(self._starts, ticks) - 1
        return self._lines[index] if index >= 0 and ticks <= self._ends[index] else 0


def _launched_work(events: Iterable[Any], ticks_at: Callable[[int], int]) -> Iterator[tuple[Any, int, int]]:
    """Each event of the GPU, with the thread and the ticks of its launch; or 0 and -1."""
    launches: dict[int, tuple[int, int]] = {}
    work = []
    for event in events:
        if event.device_type().name != "CPU":
            if event.name() not in _WAITS and not event.is_user_annotation():
                work.append(event)
        elif event.name().startswith(("cu", "hip")):
            middle = event.start_ns() + event.duration_ns() // 2  # the two clocks agree only so well
            launches[event.correlation_id()] = event.device_resource_id(), ticks_at(middle)
    return ((event, *launches.get(event.correlation_id(), (0, -1))) for event in work)


def time_by_line(
    events: Iterable[Any], threads: dict[int, Timeline], home: Timeline, ticks_at: Callable[[int], int]
) -> dict[int, int]:
    """Line 0 gets the work of no measured line. Autograd's threads work for the `home` one's line."""
    totals: dict[int, int] = {}
    for event, thread, ticks in _launched_work(events, ticks_at):
        line = threads.get(thread, home).line_at(ticks) or home.line_at(ticks)
        totals[line] = totals.get(line, 0) + event.duration_ns()
    return totals


def _work_by_operator(
    events: Iterable[Any], packed: list[_native._OperatorSpans], ticks_at: Callable[[int], int]
) -> Iterator[tuple[str, int, tuple[str, ...]]]:
    threads: dict[int, tuple[Timeline, list[tuple[str, ...]]]] = {}
    for system_id, posix_id, spans, paths in packed:
        threads |= dict.fromkeys(
            _ids_of(system_id, posix_id), (Timeline(spans), kernel_operators.chains(paths))
        )
    for event, thread, ticks in _launched_work(events, ticks_at):
        found = threads.get(thread)
        yield event.name(), event.duration_ns(), found[1][found[0].line_at(ticks)] if found else ()


def _ids_of(system_id: int, posix_id: int) -> tuple[int, ...]:
    low = (posix_id + 2**31) % 2**32 - 2**31  # what some versions of CUPTI call a thread
    return low, abs(low), low % 2**32, system_id


def _both_clocks() -> tuple[int, int]:
    """Kineto's time, and ours at that moment; the tightest of a few tries."""
    tries = [(_native.ticks(), _native.time_ns(), _native.ticks()) for _ in range(5)]
    before, epoch_ns, after = min(tries, key=lambda reading: reading[2] - reading[0])
    return epoch_ns, (before + after) // 2


class KernelTracer:
    """Kineto's state is kept with the process, not with a thread, so any thread can start it or take over."""

    def __init__(self, torch: Any, watch: _native.TorchWatch, context: Context, home_thread: int) -> None:
        self._torch, self._watch, self._context = torch, watch, context
        self._home_thread = home_thread  # the system's id of the one that started the recording
        self._profiler = torch.autograd.profiler
        self._starters: dict[tuple[Any, str], Any] = {}
        self._stopped = False
        self._began = (0, 0)
        # Now if CUDA has started, else when the program starts it.
        torch.cuda._lazy_call(lambda: _native.call_unrecorded(self._start))

    def _start(self) -> None:
        """Runs inside the program's first use of CUDA, which any exception would break."""
        if self._stopped:
            return
        try:
            if os.environ.get("CUDA_INJECTION64_PATH"):  # CUPTI serves only one tool
                self._context.notice(notices.CUPTI_TAKEN())
            elif self._is_taken():
                self._context.notice(notices.KINETO_TAKEN())
            else:
                self._start_kineto()
        except Exception as error:
            interruptions.pass_on(error)
            self._context.notice(notices.KINETO_DID_NOT_START(error=error))

    def _is_taken(self) -> bool:
        profiler = self._profiler
        if _tracing or self._torch._C._autograd._profiler_enabled() or profiler._is_profiler_enabled:
            return True
        # Nothing else tells of one that is warming up, and a second start would cancel its trace.
        sessions = [found for found in gc.get_referrers(profiler.profile) if type(found) is profiler.profile]
        return any(getattr(found, "entered", False) and found.kineto_results is None for found in sessions)

    def _start_kineto(self) -> None:
        homes = [(sys.modules[module], name) for module, name in _STARTERS if module in sys.modules]
        starters = {home: getattr(*home) for home in homes}
        everywhere = self._torch._C._profiler._ExperimentalConfig(profile_all_threads=True)
        session = self._profiler.profile(
            use_cpu=False, use_device="cuda", use_kineto=True, experimental_config=everywhere
        )
        _tracing.append(self)
        _native.own_cupti_buffers(True)
        try:
            session._prepare_trace()
            session._start_trace()
        except BaseException:
            self.stop()
            raise
        finally:
            self._profiler._run_on_profiler_stop()  # only clears a flag that sends compiled code a slower way
        _native.let_forks_exit()
        self._watch.keep_line_spans(_MOST_SPANS, _SHORTEST_SPAN_NS)
        self._began, self._starters = _both_clocks(), starters
        for home, starter in starters.items():
            setattr(*home, self._giving_way(starter))

    def _giving_way(self, starter: Any) -> Callable[..., Any]:
        def start_theirs(*arguments: Any, **keywords: Any) -> Any:
            if self in _tracing:
                self._context.notice(notices.KINETO_HANDED_OVER())
                _native.call_unrecorded(self.finish)
            return starter(*arguments, **keywords)

        return start_theirs

    def finish(self, waited_from: int | None = None) -> None:
        """`waited_from` is the time since 1970 at which the recording began to wait for the GPU."""
        if self not in _tracing:
            return
        self.stop()
        packed, full = self._watch.take_line_spans()
        try:
            is_stopped = getattr(self._torch.autograd, "_is_kineto_stopped", None)  # its own buffers can fill
            full |= bool(is_stopped and is_stopped())
            events = self._profiler._disable_profiler().events()  # `__exit__` would synchronise
            if waited_from and not is_stopped:  # then only the absence of that wait tells
                full |= all(event.start_ns() < waited_from - _CLOCK_SKEW_NS for event in events)
            self._report(self._join(events, packed), full)
        except Exception as error:
            interruptions.pass_on(error)
            self._context.notice(notices.KINETO_UNREADABLE(error=error))

    def _join(self, events: list[Any], packed: list[tuple[int, int, bytes]]) -> dict[int, int]:
        threads: dict[int, Timeline] = {}
        for system_id, posix_id, spans in packed:
            threads |= dict.fromkeys(_ids_of(system_id, posix_id), Timeline(spans))
        (first_ns, first), (last_ns, last) = self._began, _both_clocks()

        def ticks_at(epoch_ns: int) -> int:
            return first + (epoch_ns - first_ns) * (last - first) // max(last_ns - first_ns, 1)

        operators, full = self._watch.take_operator_spans()
        if work := list(_work_by_operator(events, operators, ticks_at)):
            kernel_operators.report(self._context, work)
            if full and operators:
                self._context.notice(notices.OPERATOR_SPANS_FULL())
        return time_by_line(events, threads, threads.get(self._home_thread, Timeline(b"")), ticks_at)

    def _report(self, totals: dict[int, int], full: bool) -> None:
        if not totals:
            self._context.notice(notices.KINETO_SAW_NO_KERNEL())
            return
        self._context.set_metadata(line_gpu=totals)
        self._context.notice(notices.GPU_TIMES())
        if full:
            self._context.notice(notices.LINE_SPANS_FULL())
        elif (lost := totals.get(0, 0)) > sum(totals.values()) / 100:
            self._context.notice(notices.GPU_TIME_OUTSIDE_LINES(milliseconds=lost / 1e6))

    def stop(self) -> None:
        self._stopped = True
        if self in _tracing:
            _tracing.remove(self)
            _native.own_cupti_buffers(False)
        while self._starters:
            home, starter = self._starters.popitem()
            setattr(*home, starter)
