"""Work that makes millions of objects and few cycles, which the garbage collector would scan in vain."""

import gc
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def without_collections() -> Iterator[None]:
    """Only if this is the one thread: in a user's program, others may rely on the collector, or set it."""
    pauses = gc.isenabled() and threading.active_count() == 1
    if pauses:
        gc.disable()
    try:
        yield
    finally:
        if pauses:
            gc.enable()
