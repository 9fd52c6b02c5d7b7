"""`--steps`: a process records by default until its window opens, and then starts afresh as it was asked to.

The first recording counts the steps, and is the profile of a job that never gets there. A process that has
no steps, such as a loader's worker, goes by a file that its parent keeps while the window is open.

Each rank goes by its own steps, and its workers follow within about 50 ms, or when they next wake. No step of
the window is warm-up.
"""

from __future__ import annotations

import os
import sys

from proflens.jobs import directory, processes
from proflens.recorder import _native, lifecycle
from proflens.recorder.request import Request

TYPE_CHECKING = False
if TYPE_CHECKING:
    from proflens.jobs.manifest import Job
    from proflens.recorder.context import Context

_MARK_SUFFIX = ".window"


class StepWindow:
    def __init__(self, asked: Request, job: Job, steps: tuple[int, int]) -> None:
        self._asked, self._job, self._steps = asked, job, steps
        self.waiting = Request()
        self.waiting.include, self.waiting.exclude = asked.include, asked.exclude
        self.waiting.window = asked.window = self
        self._watch: _native.TorchWatch | None = None
        self._opened_itself = 0  # the pid; a forked child has not
        self.next_change = steps[0]

    def first_request(self) -> Request:
        return self._asked if self._parent_is_open() else self.waiting

    def recording_began(self, context: Context) -> None:
        """Also in a forked child, which goes on as its parent was."""
        if context.request is self.waiting:
            context.set_metadata(awaited_window=self._steps)
        else:
            context.set_metadata(window=self._steps)
            directory.write_file(self._job.folders[-1], processes.own_lineage().name + _MARK_SUFFIX, b"")
            self.next_change = self._steps[1]
        if context.role != "main" and self._opened_itself != os.getpid():
            mark = self._mark_of(processes.own_lineage().parent)
            _native.when_file_changes(mark, context.request is not self.waiting, self._parent_changed)

    def steps_are_followed(self, context: Context, watch: _native.TorchWatch) -> None:
        self._watch = watch
        if context.request is self.waiting and not self._steps[0]:
            watch.await_loop()

    def step_reached(self, number: int, sign: int, optimizer: int) -> None:
        recorder = self._recorder()
        if not recorder or sys.modules["torch.utils.data"].get_worker_info():
            return
        if recorder.request is not self.waiting:
            self._close(recorder)
            return
        self._opened_itself = os.getpid()
        self._open(recorder, forked=False)  # a process group is its own by now
        if self._watch:
            self._watch.go_on_from(number, sign, optimizer)

    def _recorder(self) -> lifecycle.Recorder | None:
        return next((found for found in lifecycle.running if found.request.window is self), None)

    def _mark_of(self, name: str) -> str:
        return os.path.join(self._job.folders[-1], name + _MARK_SUFFIX)

    def _parent_is_open(self) -> bool:
        return os.path.exists(self._mark_of(processes.own_lineage().parent))

    def _parent_changed(self) -> None:
        if not (recorder := self._recorder()) or self._opened_itself == os.getpid():
            return
        if recorder.request is not self.waiting:
            self._close(recorder)
        elif self._parent_is_open():
            self._open(recorder, recorder.forked)

    def _open(self, waiting: lifecycle.Recorder, forked: bool) -> None:
        waiting.stop()
        lifecycle.Recorder(
            self._asked, self._job, waiting.chosen, role=waiting.role, logs=True, forked=forked
        )
        for folder in self._job.folders:
            directory.remove_file(os.path.join(folder, waiting.log_name))

    def _close(self, recorder: lifecycle.Recorder) -> None:
        directory.remove_file(self._mark_of(processes.own_lineage().name))
        recorder.stop()
