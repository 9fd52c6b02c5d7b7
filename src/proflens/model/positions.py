"""Where each thread and task was when its recording was last written, and since when."""

from typing import Literal, get_args

from proflens.model.rows import Row

# What could end a wait. Without a timeout, only another `thread` of the process, or another `process`.
Wait = Literal["thread", "process", "timeout", "connection", "read", "write", "child"]
WAITS: tuple[Wait, ...] = get_args(Wait)


class Position(Row, kw_only=True):
    """Where a thread was at the last checkpoint. Times count from the process's `started_ns`."""

    process: int
    thread_id: int  # the kernel's
    is_main: bool = False
    is_daemon: bool = False
    is_alone: bool = False  # its process has no other thread, native ones included
    stack: int  # an id in Stacks
    state: str  # one of STATES
    wait: Wait | None = None
    lock: int | None = None  # the address that the kernel waits on
    collective: str | None = None  # one that it has begun, and that has not ended
    line_since_ns: int  # it has not been seen outside the user's line that it is under
    since_ns: int  # it has been blocked without running, or else has been running
    until_ns: int
    is_over: bool = False  # the thread's last long wait, after which it ran or ended


class PendingTasks(Row, kw_only=True):
    """asyncio tasks that are suspended at one await."""

    process: int
    stack: int
    count: int
    is_estimate: bool = False  # a few tasks stood for all
