"""Starts and stops many recordings in a process of its own, and compares what it holds before and after."""

import ctypes
import gc
import json
import os
import sys
import tempfile
import threading
from pathlib import Path

from running import FULL, until

import proflens
from proflens.recorder import _native

COUNT = 10_000 if FULL else 200
WARM_UP = 40
last_thread = None


class HeapInfo(ctypes.Structure):
    _fields_ = [
        (name, ctypes.c_size_t) for name in ["a", "b", "c", "d", "mapped", "e", "f", "used", "g", "h"]
    ]


@proflens.profile
def work():
    global last_thread
    with proflens.Range("work"):
        block = bytearray(100_000)
        thread = threading.Thread(target=block.clear, name="clear")  # new names would fill a bounded cache
        thread.start()
        thread.join()
        last_thread = f"/proc/self/task/{thread.native_id}"
        proflens.mark("joined")
    eval(compile("[0 for _ in range(3)]", __file__, "eval"))  # code that dies within the recording


def nested():
    everything = {"timeline": True, "metrics": ["cpu_clock"], "wrap": "malloc"}
    with proflens.record(), proflens.record("all", "c_calls", **everything):
        work()


def logged():
    """With a log, and so with a checkpoint thread. The profile is read too."""
    os.environ["PROFLENS_SAVE_FILE"] = os.path.join(tempfile.gettempdir(), "saved.proflens")
    _native.use_manual_clock(True)  # or the reader's caches fill with whatever the samples fall on
    proflens.enable()
    work()
    _native.advance_clock(10**6), _native.tick()
    proflens.disable()


def holdings():
    gc.collect()
    getattr(sys, "_clear_internal_caches", sys._clear_type_cache)()
    heap_info = ctypes.CDLL(None).mallinfo2
    heap_info.restype = HeapInfo
    heap = heap_info()
    untracked = [None, True, False, (), work.__code__, nested.__code__, proflens.Range]
    return {
        "descriptors": len(os.listdir("/proc/self/fd")),
        "threads": len(os.listdir("/proc/self/task")),
        "files": len(os.listdir(tempfile.gettempdir())),
        "mappings": len(Path("/proc/self/maps").read_text().splitlines()),
        "resident_pages": int(Path("/proc/self/statm").read_text().split()[1]),
        "heap_bytes": heap.used + heap.mapped,
        "objects": sys.getallocatedblocks(),
        "references": sum(map(sys.getrefcount, gc.get_objects() + untracked)),
    }


def assert_no_leak(sandbox, kind):
    """The smallest leak is one reference, or a block of 32 bytes, for each recording."""
    (temporary := sandbox.folder / "temporary").mkdir()
    # glibc counts the free blocks in its threads' caches as used.
    variables = {"TMPDIR": str(temporary), "GLIBC_TUNABLES": "glibc.malloc.tcache_count=0"}
    printed = sandbox.python(__file__, kind, COUNT, env=variables, timeout=3600).stdout
    growth = json.loads(printed)
    print(growth)
    allowed = {
        "mappings": 10,
        "resident_pages": 1024,
        "heap_bytes": 24 * COUNT // 2,
        "objects": 50,
        "references": 50,
    }
    assert {name: grown for name, grown in growth.items() if grown > allowed.get(name, 0)} == {}


def main(kind, count):
    readings = []
    for times in WARM_UP, WARM_UP, count // 2, count // 2:
        for _ in range(times):
            globals()[kind]()
            until(lambda: not os.path.exists(last_thread))  # a thread outlives its `join` by a moment
        readings.append(holdings())
    # A leak shows in both halves. A bounded table that doubles shows in one.
    first, middle, last = readings[1:]
    print(json.dumps({name: min(middle[name] - first[name], last[name] - middle[name]) for name in last}))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
