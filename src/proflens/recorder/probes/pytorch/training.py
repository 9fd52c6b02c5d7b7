"""Follows a training loop, wherever it is written, by the calls that every loop makes into torch."""

from __future__ import annotations

import sys
from _thread import get_ident
from typing import TYPE_CHECKING, Any

from proflens.recorder import _native
from proflens.recorder.probes.pytorch.memory_split import MemorySplit
from proflens.recorder.probes.pytorch.steps import BACKWARD, FORWARD, INPUT, OPTIMIZER, StepClock

if TYPE_CHECKING:
    from collections.abc import Callable

    from proflens.recorder.context import Context

_OUTSIDE, _IN_FORWARD, _IN_BACKWARD, _STEP_OVER = range(4)  # the tracker's stages
_STAGES = {FORWARD: _IN_FORWARD, BACKWARD: _IN_BACKWARD}
_MOST_THREADS = 64


class Training:
    def __init__(self, torch: Any, watch: _native.TorchWatch, publish: Callable[[], None]) -> None:
        self._torch, self._watch, self._publish_when_due = torch, watch, publish
        self._clocks: dict[int, StepClock] = {}
        measured = watch.memory_splits() or torch.backends.cuda.is_built()
        self._memory = MemorySplit(torch, watch) if measured else None
        self._has_optimizer = False
        self._is_compiling = torch.compiler.is_compiling
        loaders = sys.modules["torch.utils.data.dataloader"]
        watch.follow_input(loaders.DataLoader.__iter__, loaders._BaseDataLoaderIter.__next__)
        optimizers = sys.modules["torch.optim.optimizer"]
        self._hooks = [
            optimizers.register_optimizer_step_pre_hook(self._before_step),
            optimizers.register_optimizer_step_post_hook(self._after_step),
        ]

    def stop(self) -> None:
        for hook in self._hooks:
            hook.remove()

    def _clock(self) -> StepClock:
        clock = self._clocks.get(get_ident())
        if clock is None:
            if len(self._clocks) >= _MOST_THREADS:
                self._clocks.popitem()  # the newest: loops run on threads that began early
            clock = self._clocks[get_ident()] = StepClock(self._watch.step_clocks())
        return clock

    def _begin(self, phase: int) -> None:
        clock = self._clock()
        clock.begin(phase, self._watch.step_clocks())
        if clock.open[-1] in _STAGES:
            self._watch.turn_stage(_STAGES[phase])

    def _end(self) -> StepClock | None:
        """The thread's clock, if it has left its outermost phase."""
        clock = self._clock()
        had_stage = bool(clock.open) and clock.open[-1] in _STAGES
        outermost = clock.end(self._watch.step_clocks())
        if had_stage:
            self._watch.turn_stage(_OUTSIDE if outermost else _STAGES.get(clock.open[-1], _OUTSIDE))
        return clock if outermost else None

    def input_begins(self) -> None:
        self._begin(INPUT)

    def input_ends(self, gave_batch: bool) -> None:
        if (clock := self._end()) and gave_batch:
            clock.batch_came()

    def forward_begins(self, model: Any) -> None:
        """`model` is given only in a detailed pass, which may take time."""
        if self._memory and model is not None:
            self._memory.note_model(model)
        self._begin(FORWARD)

    def forward_ends(self) -> None:
        if self._end() and not self._torch.is_grad_enabled():
            self._watch.turn_stage(_STEP_OVER)

    def backward_begins(self) -> None:
        self._begin(BACKWARD)

    def backward_ends(self) -> None:
        if clock := self._end():
            clock.backward_ended()
            if not self._has_optimizer:
                self._watch.turn_stage(_STEP_OVER)
                if self._memory:
                    self._memory.step_ended_without_optimizer()

    # torch.compile traces an optimizer's hooks, and must find nothing in them.
    def _before_step(self, optimizer: Any, arguments: Any, keywords: Any) -> None:
        if not self._is_compiling():
            self._watch.run_untracked(self._optimizer_begins)

    def _after_step(self, optimizer: Any, arguments: Any, keywords: Any) -> None:
        if not self._is_compiling():
            self._watch.run_untracked(self._optimizer_ends, optimizer)

    def _optimizer_begins(self) -> None:
        if OPTIMIZER not in self._clock().open:  # as it is in a wrapper, or after a step that raised
            self._begin(OPTIMIZER)

    def _optimizer_ends(self, optimizer: Any) -> None:
        self._has_optimizer = True
        if self._clock().open[-1:] == [OPTIMIZER] and (clock := self._end()):
            clock.optimizer_stepped(id(optimizer))
            self._watch.turn_stage(_STEP_OVER)
        if self._memory:
            self._memory.optimizer_stepped(optimizer)
        self._publish_when_due()

    def publish(self, context: Context, most_saved: int) -> None:
        rate = _native.status()["ns_per_tick"]
        rows = [row for clock in list(self._clocks.values()) if (row := clock.row(rate))]
        if rows:
            context.add_rows("steps", [max(rows, key=lambda row: row["time_ns"])])
        if self._memory and (splits := self._memory.rows(most_saved)):
            context.add_rows("memory_splits", splits)
