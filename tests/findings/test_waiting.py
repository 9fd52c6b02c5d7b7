"""Each cause of waiting, in a faulty program and its healthy near-twin."""

import os

import numpy as np
import pytest
from handmade import MS
from handmade_samples import Seen, sampled
from twins import alarms, diagnosed

from proflens.findings import ranked
from proflens.model.causes import CoreDemand


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="on one core, threads take turns anyway")
def test_the_gils_holder_is_named_and_not_its_victim(sandbox):
    source = """
        import threading, time, zlib

        def hog(data=bytes(range(256)) * 4000):
            for _ in range(2500 if FAULTY else 100):
                sum(range(20_000)) if FAULTY else zlib.compress(data)  # CAUSE

        def serve():
            while worker.is_alive():
                time.sleep(0.002)

        worker = threading.Thread(target=hog)
        for thread in [worker, *(threading.Thread(target=serve) for _ in range(6))]:
            thread.start()
        worker.join()
    """
    finding = diagnosed(sandbox, "gil", source)
    assert "holds the GIL" in finding["message"] and "makes program.py:9 look slow" in finding["message"]


def test_a_locks_holder_is_found_behind_a_call(sandbox):
    source = """
        import threading, time

        class Cache:
            guard, items = threading.Lock(), {}

            def load(self, key):
                time.sleep(0.03)  # CAUSE

            def get(self, key):
                value = None if FAULTY else self.load(key)
                with self.guard:
                    self.items[key] = self.load(key) if FAULTY else value

        threads = [threading.Thread(target=Cache().get, args=(n,)) for n in range(20)]
        [thread.start() for thread in threads], [thread.join() for thread in threads]
    """
    finding = diagnosed(sandbox, "contended_lock", source)
    assert "`self.guard`" in finding["message"] and finding["state"] == "sleep"
    assert finding["waited_ns"] > finding["time_ns"] >= finding["saves_ns"] > 300 * MS


def test_a_librarys_lock_is_found_and_a_semaphore_is_meant(sandbox):
    source = """
        import logging, threading, time

        class Remote(logging.Handler):
            def emit(self, record):
                time.sleep(0.03)  # CAUSE

        def send(handler=Remote(), turns=threading.Semaphore(1)):
            with turns if not FAULTY else threading.Lock():
                handler.handle(logging.makeLogRecord({}))

        threads = [threading.Thread(target=send) for _ in range(20)]
        [thread.start() for thread in threads], [thread.join() for thread in threads]
    """
    assert "the lock in `Handler.handle`" in diagnosed(sandbox, "contended_lock", source)["message"]


def test_a_blocking_call_on_the_event_loop(sandbox):
    source = """
        import asyncio, time

        def query():
            time.sleep(0.1)  # CAUSE

        async def handle():
            query() if FAULTY else await asyncio.to_thread(query)

        async def main():
            await asyncio.gather(*(handle() for _ in range(6)))

        asyncio.run(main())
    """
    finding = diagnosed(sandbox, "blocked_event_loop", source)
    assert "called from program.py:7" in finding["message"] and finding["longest_ns"] > 50 * MS


def test_a_long_computation_blocks_the_loop_unless_it_yields(sandbox):
    source = """
        import asyncio

        async def main():
            heartbeat = asyncio.create_task(asyncio.sleep(60))
            for _ in range(2000):
                sum(range(20_000))  # CAUSE
                FAULTY or await asyncio.sleep(0)

        asyncio.run(main())
    """
    assert diagnosed(sandbox, "blocked_event_loop", source)["state"] == "python"


def test_requests_that_could_overlap_and_pages_that_cannot(sandbox):
    source = """
        import socket, threading, time

        def serve(server):
            while request := server.recv(1):
                time.sleep(0.04)
                server.send(request)

        def fetch(key):
            client.send(b"?")
            return client.recv(1)  # CAUSE

        client, server = socket.socketpair()
        threading.Thread(target=serve, args=(server,), daemon=True).start()
        page = None
        for key in range(20):
            if FAULTY:
                answer = fetch(key)
            else:
                page = fetch((key, page))
    """
    finding = diagnosed(sandbox, "serial_io", source)
    assert finding["loop_line"] == 15 and "ThreadPoolExecutor" in finding["advice"]


def test_awaits_that_could_overlap(sandbox):
    source = """
        import asyncio

        async def main(keys=range(8)):
            if FAULTY:
                return [await fetch(key) for key in keys]  # CAUSE
            return await asyncio.gather(*map(fetch, keys))

        async def fetch(key):
            await asyncio.sleep(0.1)

        asyncio.run(main())
    """
    assert "asyncio.gather" in diagnosed(sandbox, "serial_io", source)["advice"]


def test_pools_of_several_processes_are_counted_together(sandbox):
    source = """
        import os, time
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
        os.environ["OPENBLAS_NUM_THREADS"] = "2" if FAULTY else "1"
        import numpy as np

        is_child = any(os.fork() == 0 for _ in range(2))
        x, end = np.ones((300, 300)), time.monotonic() + (1.5 if FAULTY else 0.6)
        while time.monotonic() < end:
            x @ x
        is_child or (os.wait(), os.wait())
    """
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("OpenBLAS starts no more threads than there are cores")
    finding = diagnosed(sandbox, "oversubscribed", source)
    assert (finding["threads"], finding["cores"]) == (6, 2)
    assert "`OPENBLAS_NUM_THREADS=1` in each process" in finding["advice"]


@pytest.mark.parametrize("throttled", [9, 0])
def test_a_wait_for_a_core_is_throttling_only_if_the_kernel_says_so(throttled):
    cells = {"start_ns": 0, "end_ns": 1000 * MS, "threads": 0, "cpu_ns": 0, "delay_ns": 0, "periods": 10}
    columns = {name: np.array([value]) for name, value in (cells | {"throttled": throttled}).items()}
    seen = Seen([7], 400), Seen([7], 600, "descheduled", start_ms=400)
    tables = sampled(*seen, more=[CoreDemand(process=0, quota=0.4, **columns)])
    found = [(one.kind, one.saves_ns) for one in ranked(tables) if one.alarm]
    assert found == ([("throttled", 600 * MS)] if throttled else [])


def test_idle_threads_and_a_paced_loop_are_no_fault(sandbox):
    source = """
        import queue, threading, time
        jobs, done = queue.Queue(), threading.Condition()
        def consume():
            with done:
                done.wait()
        for target in (jobs.get, jobs.get, consume, consume):
            threading.Thread(target=target, daemon=True).start()
        for n in range(20):
            time.sleep(0.03 + n / 1e6)
    """
    assert alarms(sandbox.run(source)) == []
