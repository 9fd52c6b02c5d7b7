"""Samples as slices of time. A bucket knows how long each stack ran in it, but not in which order."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from proflens.exporters.lanes import Slice
from proflens.exporters.names import Frame, sampled_frames
from proflens.model.rows import STATES
from proflens.model.samples import Samples, Stacks

_Path = tuple[int, ...]  # indices of frames, the outermost first
_Buckets = dict[tuple[int, int], Counter[_Path]]  # by start and end, the time of each path
_ROUNDING_NS = 1000  # each row is rounded on its own, so a full bucket can fall just short
_OWN = -1
_RUNNING = ("python", "native")  # any other state is a slice of its own, below the stack


def slices_by_thread(stacks: Stacks, samples: Samples) -> Iterator[tuple[str, list[Slice]]]:
    frames = sampled_frames(stacks)
    leaves = [() if state in _RUNNING else (len(frames) + n,) for n, state in enumerate(STATES)]
    frames += [Frame(f"[{state}]", "state") for state in STATES]
    paths: list[_Path] = []
    for stack, (parent, function) in enumerate(zip(stacks.parent, stacks.function.tolist(), strict=True)):
        paths.append((*paths[parent], function) if parent >= 0 else (stack,))  # the root comes first
    threads: dict[int, _Buckets] = defaultdict(lambda: defaultdict(Counter))
    columns = samples.start_ns, samples.end_ns, samples.stack, samples.state, samples.time_ns
    for start, end, stack, state, time_ns in zip(*(column.tolist() for column in columns), strict=True):
        if time_ns > 0:
            threads[paths[stack][0]][start, end][paths[stack][1:] + leaves[state]] += time_ns
    for root in sorted(threads):
        if slices := _joined(_in_sequence(threads[root]), frames):
            yield frames[stacks.function[root]].name, slices


def _in_sequence(buckets: _Buckets) -> Iterator[tuple[int, int, _Path]]:
    """Each path's start and end. What goes on from the last bucket comes first, and into the next, last."""
    bounds = sorted(buckets)
    last: _Path = ()
    for number, (start, end) in enumerate(bounds):
        times = buckets[start, end]
        following = buckets[bounds[number + 1]] if number + 1 < len(bounds) else ()
        total, done = times.total(), 0
        # Threads of one name share a root, so together they can have more time than the bucket.
        width = total if total < end - start - _ROUNDING_NS else end - start
        if not number and following:  # the thread began in this bucket
            start = end - width
        for path in _ordered(list(times), last, list(following)):
            yield start + done * width // total, start + (done + times[path]) * width // total, path
            done += times[path]
            last = path


def _ordered(paths: list[_Path], last: _Path, following: list[_Path]) -> list[_Path]:
    """As a tree, in which a function's own time is one more callee."""

    def heads(path: _Path) -> list[_Path]:
        return [(*path, _OWN)[: depth + 1] for depth in range(len(path) + 1)]

    ranks = {head: 1 for path in following for head in heads(path)} | dict.fromkeys(heads(last), -1)
    return sorted(paths, key=lambda path: [(ranks.get(head, 0), head[-1]) for head in heads(path)])


def _joined(sequence: Iterator[tuple[int, int, _Path]], frames: list[Frame]) -> list[Slice]:
    """A frame that stays on the stack is one slice."""
    slices: list[Slice] = []
    running: list[tuple[int, int]] = []  # frame, and index of its slice
    now = 0

    def close(depth: int) -> None:
        for _, index in running[depth:]:
            slices[index] = slices[index]._replace(end_ns=now)
        del running[depth:]

    for start, end, path in sequence:
        if start == end:
            continue
        shared = 0
        while start == now and shared < min(len(path), len(running)) and running[shared][0] == path[shared]:
            shared += 1
        close(shared)
        for frame in path[shared:]:
            running.append((frame, len(slices)))
            slices.append(Slice(start, end, frames[frame]))
        now = end
    close(0)
    return slices
