"""What threads are doing, and which of it the run's length depends on."""

import os
import queue
import select
import subprocess
import threading

import pytest
from programs import MS, findings, line
from sampling import blocked_in, state_number, states

import proflens
from proflens.base.measures import FREE_THREADED


def hot_sources(report):
    sources = {row["line"]: row["source"].strip() for row in report["lines"] if row["file"] == __file__}
    return [sources[finding["line"]] for finding in findings(report, "hot_line")]


@pytest.fixture
def pipe():
    reader, writer = os.pipe()
    yield reader, lambda: os.write(writer, b"xx")
    os.close(reader), os.close(writer)


def test_blocked_threads_have_the_state_of_their_call(advance, tick, pipe):
    (reader, release), lock = pipe, threading.Lock()
    child = subprocess.Popen(["sleep", "600"])
    lock.acquire()

    def locks():
        lock.acquire(timeout=600)

    def reads():
        os.read(reader, 1)

    def polls():
        select.select([reader], [], [])

    def reaps():
        os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)

    with (
        blocked_in(locks, lock.release, name="löcker"),
        blocked_in(reads, release),
        blocked_in(polls, release),
        blocked_in(reaps, child.kill),
        proflens.record() as run,
    ):
        for _ in range(3):
            advance(10), tick()
    child.wait()
    report = run.profile.to_dict()
    found = [states(line(report, text)) for text in ("timeout=600", "os.read", "select.select", "os.waitid")]
    assert found == [{"lock": 30}, {"io": 30}, {"io": 30}, {"io": 30}]
    assert "löcker" in {row["thread"] for row in report["calls"]}


def test_a_parked_thread_is_no_hot_line_but_a_sleeping_main_thread_is(advance, tick):
    jobs = queue.Queue()

    def consumer():
        jobs.get()

    with blocked_in(consumer, lambda: jobs.put(None)), proflens.record() as run:
        advance(60 * MS), tick()
        advance(40 * MS), tick(state_number("sleep"))
    report = run.profile.to_dict()
    assert line(report, "jobs.get()")["time_ns"] == 100 * MS
    assert [source[:10] for source in hot_sources(report)] == ["advance(60", "advance(40"]


def test_a_main_thread_that_waits_for_a_reader_passes_its_time_on(advance, tick, pipe):
    reader, release = pipe

    def download():
        os.read(reader, 1), "awaited"

    def heartbeat():
        os.read(reader, 1), "daemon"

    with blocked_in(download, release), blocked_in(heartbeat, release, daemon=True), proflens.record() as run:
        advance(100 * MS), tick(state_number("lock"))
    assert hot_sources(run.profile.to_dict()) == ['os.read(reader, 1), "awaited"']


# Each line goes on until the log shows it in the expected state, so a loaded machine only takes longer.
REAL = """
import gc, sys, threading, time, zlib
import proflens
from proflens.storage.log_reader import read_log
from proflens.recorder import lifecycle

def until_seen(state, work):
    session = lifecycle.running[0].session
    deadline = time.monotonic() + 120
    while time.monotonic() < deadline:
        work()
        rows = [row for row in read_log(session.snapshot()).lines if row.function == work.__name__]
        if sum(row.states.get(state, 0) for row in rows) > 30e6:
            return

def computes():
    for number in range(1_000_000): number * number
def sleeps():
    time.sleep(0.1)
def collects(graph=[[] for _ in range(300_000)]):
    for _ in range(5): gc.collect()
def checksums(data=bytes(4000)):  # too little to release the GIL
    for _ in range(20_000): zlib.adler32(data)
def compresses(data=bytes(30_000_000)):
    zlib.compress(data)
def contends():
    rival = threading.Thread(target=sum, args=[range(10_000_000)])
    rival.start(), time.sleep(0), rival.join()

for pair in [("python", computes), ("sleep", sleeps), ("gc", collects), ("native", checksums),
             ("native", compresses), ("gil", contends)]:
    if pair[0] != "gil" or "t" not in sys.abiflags: until_seen(*pair)
"""


def test_the_sampler_itself_tells_the_states_apart(sandbox):
    report = sandbox.run(REAL)
    expected = {
        "number * number": "python",
        "sleep(0.1)": "sleep",
        "gc.collect": "gc",
        "adler32": "native",
        "zlib.compress": "native",
    } | ({} if FREE_THREADED else {"rival.start": "gil"})
    for text, state in expected.items():
        found = states(line(report, text))
        assert sum(found.values()) == line(report, text)["self_ns"]
        found.pop("descheduled", None)
        assert max(found, key=found.get) == state, text
    [process] = report["processes"]
    assert process["cores"] == len(os.sched_getaffinity(0))
    assert 0 < process["cpu_ns"] < process["wall_ns"] * process["cores"]


SHARED_CORE = """
import os, subprocess, sys, time
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
spin = "print(flush=True)\\nwhile True: pass"
rival = subprocess.Popen([sys.executable, "-I", "-c", spin], stdout=subprocess.PIPE)
rival.stdout.readline()
wall, cpu = time.monotonic_ns(), time.thread_time_ns()
while time.thread_time_ns() - cpu < 300e6: sum(range(10_000))
print(time.monotonic_ns() - wall, time.thread_time_ns() - cpu)
rival.kill(), rival.wait()
"""


def test_time_without_a_core_agrees_with_the_kernel(sandbox):
    sandbox.write("program.py", SHARED_CORE)
    wall, cpu = map(int, sandbox.proflens("run", "-q", "program.py").stdout.split())
    row = line(sandbox.report("program.proflens"), "sum(range")
    assert row["states"]["descheduled"] / row["self_ns"] == pytest.approx(1 - cpu / wall, abs=0.15)


RUNTIME = "int cudaStreamSynchronize(void (*meanwhile)(void)) { meanwhile(); return 7; }"
CALLER = """
int cudaStreamSynchronize(void (*)(void));
static volatile int done;
static void spin(void) { done = -1; while (done < 0); }
int wait_for_gpu(void) { return cudaStreamSynchronize(spin) + 1; }
int is_waiting(void) { return done < 0; }
void finish(void) { done = 1; }
"""


def test_a_thread_that_spins_for_the_gpu_is_waiting(advance, tick, sandbox):
    import ctypes

    from running import until

    sandbox.write("runtime.c", RUNTIME), sandbox.write("caller.c", CALLER)
    for arguments in (
        ["runtime.c", "-o", "libruntime.so"],
        ["caller.c", "-o", "caller.so", "-L.", "-lruntime", "-Wl,-rpath,$ORIGIN"],
    ):
        subprocess.run(["cc", "-shared", "-fPIC", *arguments], cwd=sandbox.folder, check=True)
    results = []
    with proflens.record() as run:
        library = ctypes.CDLL(str(sandbox.folder / "caller.so"))
        thread = threading.Thread(target=lambda: results.append(library.wait_for_gpu()))
        thread.start()
        until(library.is_waiting)
        advance(10), tick()
        library.finish(), thread.join()
    assert (states(line(run.profile.to_dict(), "wait_for_gpu())")), results) == ({"gpu": 10}, [8])
