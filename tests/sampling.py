"""Scripted samples, and threads that are known to be blocked."""

import threading
from contextlib import contextmanager
from pathlib import Path

from running import until

from proflens.model.rows import STATES


def state_number(name):
    return STATES.index(name)


def states(row):
    return {name: time for name, time in (row["states"] or {}).items() if time}


def wait_until_blocked(thread):
    """The kernel must show the same call for longer than a wait for the GIL lasts."""
    seen = []

    def is_still():
        task = Path(f"/proc/self/task/{thread.native_id}")
        seen.append((task / "syscall").read_text() + (task / "schedstat").read_text())
        return not seen[-1].startswith("running") and seen[-4:] == [seen[-1]] * 4

    until(is_still)


@contextmanager
def blocked_in(target, release, **options):
    thread = threading.Thread(target=target, **options)
    thread.start()
    try:
        wait_until_blocked(thread)
        yield thread
    finally:
        release()
        thread.join()
