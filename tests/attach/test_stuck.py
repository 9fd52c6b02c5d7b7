"""Programs that hang, each beside a healthy twin. All run at once, since each must wait for seconds."""

import os
import signal
import textwrap
import time
from contextlib import ExitStack

import pytest
from programs import Sandbox
from running import profiled, until
from twins import alarms

import proflens
from proflens.analysis.time.stalls import A_WHILE_NS
from proflens.base.errors import ProflensError

KINDS = {"stuck", "deadlock", "forked_lock", "stuck_loader", "stuck_ranks"}
HEADER = "import multiprocessing as mp, os, queue, socket, threading, time\n"

# The name, the kind, what the finding says, and the source.
PROGRAMS = {
    "lock_order": (
        "deadlock",
        "holds `source.lock` from program.py:6 and waits for `sink.lock`",
        """
        class Account:
            def __init__(self): self.lock = threading.Lock()
        def transfer(source, sink):
            while True:
                with source.lock:
                    time.sleep(0.3)
                    with sink.lock:  # CAUSE
                        time.sleep(0 if FAULTY else 1000)
        a, b = Account(), Account()
        for pair in (a, b), (b, a) if FAULTY else (a, b):
            threading.Thread(target=transfer, args=pair).start()
        socket.create_server(("127.0.0.1", 0)).accept()
        """,
    ),
    "taken_twice": (
        "deadlock",
        "cannot take a `Lock` twice",
        """
        lock = threading.Lock() if FAULTY else threading.RLock()
        def inner():
            with lock:  # CAUSE
                time.sleep(1000)
        with lock:
            inner()
        """,
    ),
    "forked": (
        "forked_lock",
        "A fork copies the locks",
        """
        lock, has_it = threading.Lock() if FAULTY else mp.Lock(), threading.Event()
        def hold():
            with lock:
                has_it.set(), time.sleep(1000)
        def child():
            with lock:  # CAUSE
                pass
        threading.Thread(target=hold).start(), has_it.wait()
        mp.get_context("fork").Process(target=child).start()
        """,
    ),
    "producer_died": (
        "stuck",
        "the main thread in Queue.get at program.py:7",
        """
        items = queue.Queue()
        def produce():
            if not FAULTY:
                items.put(socket.create_server(("127.0.0.1", 0)).accept())
        threading.Thread(target=produce).start()
        items.get()  # CAUSE
        """,
    ),
    "joined_before_reading": (
        "stuck",
        "A pipe is full",
        """
        context = mp.get_context("fork")
        results = context.Queue()
        def work():
            results.put(bytes(2**20)), time.sleep(0 if FAULTY else 1000)
        (worker := context.Process(target=work)).start()
        FAULTY or results.get()
        worker.join()  # CAUSE
        """,
    ),
    "nested_futures": (
        "stuck",
        "pool of their own",
        """
        from concurrent.futures import ThreadPoolExecutor
        pool = ThreadPoolExecutor(1 if FAULTY else 2)
        def outer():
            return pool.submit(time.sleep, 1000).result()  # CAUSE
        pool.submit(outer).result()
        """,
    ),
}
IDLE_SERVER = """
    import http.server, signal
    server, stop = http.server.ThreadingHTTPServer(("127.0.0.1", 0), None), threading.Event()
    pool, jobs = mp.get_context("fork").Pool(1), queue.Queue()
    for target in (server.serve_forever, jobs.get):
        threading.Thread(target=target, daemon=True).start()
    stop.wait()
"""

# Each waits for long on a thread that is busy, and is then stopped.
SLOW_THEN_STOPPED = """
    import signal
    from concurrent.futures import ThreadPoolExecutor
    def work():
        for _ in range(60): time.sleep(0.1)
        if FAULTY: raise ValueError
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT), time.sleep(0.2)
    ThreadPoolExecutor().submit(work).result()
"""


def source_of(source, is_faulty):
    return HEADER + textwrap.dedent(source).lstrip("\n").replace("FAULTY", str(is_faulty))


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    sources = {
        (name, kind): source_of(row[2], kind) for name, row in PROGRAMS.items() for kind in (True, False)
    }
    sources["server", False] = source_of(IDLE_SERVER, False)
    sources |= {("slow", raises): source_of(SLOW_THEN_STOPPED, raises) for raises in (True, False)}
    with ExitStack() as stack:
        sandboxes = {key: Sandbox(tmp_path_factory.mktemp(key[0])) for key in sources}
        runs = {key: stack.enter_context(profiled(sandboxes[key], sources[key], "-q")) for key in sources}
        time.sleep(A_WHILE_NS / 1e9 + 1)
        yield {key: (sandboxes[key], runs[key]) for key in sources}


def report_after_a_while(sandbox):
    """Of the running job, once the main thread of each process has stood still for longer than any limit."""

    def still():
        try:
            report = proflens.load(sandbox.folder / "program.proflens").to_dict()
        except ProflensError:
            return time.sleep(0.5)
        mains = [row["blocked_ns"] for row in report["stacks"] if row["thread"] == "MainThread"]
        return report if mains and min(mains) > A_WHILE_NS + 5e8 else time.sleep(0.5)

    return until(still)


def hangs(report):
    return [finding for finding in alarms(report) if finding["kind"] in KINDS]


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_running_job(jobs, name):
    kind, says, source = PROGRAMS[name]
    report = report_after_a_while(jobs[name, True][0])
    (finding,) = hangs(report)
    assert finding == report["findings"][0] and finding["kind"] == kind
    assert "# CAUSE" in source_of(source, True).splitlines()[finding["line"] - 1]
    assert says in f"{finding['message']} {finding['advice']}"
    assert hangs(report_after_a_while(jobs[name, False][0])) == []


def test_an_idle_server_is_not_stuck(jobs):
    assert hangs(report_after_a_while(jobs["server", False][0])) == []


@pytest.mark.parametrize(
    ("name", "number"), [("producer_died", signal.SIGINT), ("taken_twice", signal.SIGKILL)]
)
def test_a_job_that_was_stopped_is_shown_where_it_hung(jobs, name, number):
    sandbox, run = jobs[name, True]
    before = report_after_a_while(sandbox)
    os.kill(before["processes"][0]["pid"], number), run.wait(60)
    after = sandbox.report("program.proflens")
    assert [(f["kind"], f["line"]) for f in after["findings"][:1]] == [
        (f["kind"], f["line"]) for f in hangs(before)
    ]
    assert [row["frames"] for row in after["stacks"]] == [row["frames"] for row in before["stacks"]]


@pytest.mark.parametrize("raises", [True, False])
def test_a_long_wait_for_a_thread_that_has_ended_since_is_no_hang(jobs, raises):
    sandbox, run = jobs["slow", raises]
    assert run.wait(60) == (1 if raises else -signal.SIGINT)
    assert hangs(sandbox.report("program.proflens")) == []
