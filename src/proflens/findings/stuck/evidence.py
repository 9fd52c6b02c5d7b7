"""What the rules on stuck jobs have in common."""

import math
from typing import Any

from proflens.analysis.time.threads import Thread
from proflens.findings.rule import Evidence

TOPIC = "hangs"
SEE_STACKS = "`--view stacks` shows every thread."
# The time that a job spends hanging also looks like these.
SYMPTOMS = ("hot_line", "straggler", "input_bound", "contended_lock", "serial_io", "blocked_event_loop")


class Stuck(Evidence, kw_only=True):
    threads: tuple[Thread, ...]  # the one to blame first
    in_job: bool

    def details(self) -> dict[str, object]:
        return {"threads": [_row(thread) for thread in self.threads]}


def _row(thread: Thread) -> dict[str, object]:
    frame, process = thread.frame, thread.process
    place = {"file": frame and frame.file, "line": frame and frame.line}
    return {"pid": process.pid, "rank": process.rank, "thread": thread.name, **place}


def about(threads: list[Thread], time_ns: int, in_job: bool) -> dict[str, Any]:
    """The fields of a `Stuck`. Nothing matters more than that a job will never end."""
    frame = threads[0].frame
    return {
        "threads": tuple(threads),
        "in_job": in_job,
        "file": frame and frame.file,
        "line": frame and frame.line,
        "rank": threads[0].process.rank,
        "time_ns": time_ns,
        "gain": math.inf,
    }
