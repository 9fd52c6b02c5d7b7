"""Names the code that ran between a loop's phases, from the stacks that the sampler saw there."""

import re
from collections import Counter, defaultdict
from functools import cached_property
from typing import Any

from proflens.model.samples import CATEGORIES
from proflens.model.steps import Culprit
from proflens.storage.log_context import LogContext

# A function that leads to one of these is the loop itself, and explains nothing.
_PHASE_ENTRIES = {
    "Module._wrapped_call_impl",
    "_engine_run_backward",
    "_BaseDataLoaderIter.__next__",
    "Optimizer.profile_hook_step.<locals>.wrapper",
}
_DISPATCHER = re.compile(r"fire_event|call_event|hooks?$|^CallbackHandler\.")
_MOST_CULPRITS = 8
_LEAST_SHARE = 0.01


class Culprits:
    def __init__(self, context: LogContext) -> None:
        self._context = context

    @cached_property
    def _stacks(self) -> list[Any]:
        return self._context.log.rows("stacks")

    def _frames(self, stack: int) -> list[Any]:
        """The outermost first, without the thread."""
        frames = []
        while stack and (frame := self._stacks[stack - 1]).parent:
            if frame.parent >= stack:
                raise ValueError("a stack lies inside itself")
            frames.append(frame)
            stack = frame.parent
        return frames[::-1]

    def _label(self, frame: Any) -> Any:
        return self._context.labels[frame.label - 1]

    @cached_property
    def _loop(self) -> dict[int, set[int]]:
        """The calls on the way to a phase: for each label, those of its callees."""
        entries = {id for id, label in enumerate(self._context.labels, 1) if label.name in _PHASE_ENTRIES}
        calls, seen = defaultdict(set), set()
        for frame in self._stacks:
            stack = frame.parent if frame.label in entries else 0
            while stack and stack not in seen and (above := self._stacks[stack - 1]).parent:
                seen.add(stack)
                calls[self._stacks[above.parent - 1].label].add(above.label)
                stack = above.parent
        return calls

    def _identify(self, stack: int) -> tuple[str, str | None, int | None] | None:
        frames = [f for f in self._frames(stack) if CATEGORIES[self._label(f).category] != "range"]
        if not frames:
            return None
        depth = 1
        while depth < len(frames) and frames[depth].label in self._loop.get(frames[depth - 1].label, ()):
            depth += 1
        own = next((n for n in reversed(range(len(frames))) if frames[n].line), None)
        # The user's own function, as a callback is, says more than the library's that calls it.
        if own is not None and own >= depth:
            named = frames[own]
        else:
            called = frames[depth:]
            public = (frame for frame in called if _is_public(self._label(frame).name))
            named = next(public, called[0] if called else frames[-1])
        label = self._label(named)
        # Under a library's loop, the user's line is only the one that started all of it.
        if own is not None and own >= depth - 1:
            file, line = self._context.place(frames[own].line)
            return _known_as(label), file, line
        return _known_as(label), label.file or None, label.line or None

    def at(self, stack: int, time_ns: int) -> Culprit | None:
        found = self._identify(stack)
        return Culprit(name=found[0], file=found[1], line=found[2], time_ns=time_ns) if found else None

    def of(self, samples: list[Any], time_ns: int) -> tuple[Culprit, ...]:
        """Shares `time_ns`, which is exact, out by the samples."""
        weights: Counter[tuple[str, str | None, int | None]] = Counter()
        for sample in samples:
            if found := self._identify(sample.stack):
                weights[found] += sample.time
        whole = max(sum(sample.time for sample in samples), 1)
        return tuple(
            Culprit(name=name, file=file, line=line, time_ns=round(time_ns * weight / whole))
            for (name, file, line), weight in weights.most_common(_MOST_CULPRITS)
            if weight >= _LEAST_SHARE * whole
        )


def _is_public(qualified: str) -> bool:
    """Not a helper, a decorator's wrapper, or what only calls callbacks."""
    name = qualified.rpartition(".")[2]
    is_private = name.startswith("_") and name != "__call__"
    return not (is_private or "<" in qualified or _DISPATCHER.search(qualified))


def _known_as(label: Any) -> str:
    if label.name == "save" and label.file.endswith("/torch/serialization.py"):
        return "torch.save"
    return str(label.name)
