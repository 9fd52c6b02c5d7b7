"""The public names, used from threads that really run at once."""

import json

from programs import calls

TOGETHER = """
    import gc, json, os, sys, threading, warnings
    import proflens
    from proflens import Range

    def together(*functions):
        def run(function):
            barrier.wait()
            try:
                function()
            except BaseException:
                sys.excepthook(*sys.exc_info())
                os._exit(1)
        barrier = threading.Barrier(len(functions))
        threads = [threading.Thread(target=run, args=[function]) for function in functions]
        for thread in threads: thread.start()
        for thread in threads: thread.join()
        assert not sys._is_gil_enabled() and gc.isenabled()
"""


def output_of(sandbox, source, env=None):
    result = sandbox.python(sandbox.write("program.py", TOGETHER + source), env=env)
    assert not result.stderr
    return json.loads(result.stdout)


def test_ranges_are_all_counted(sandbox):
    report = sandbox.run(
        TOGETHER
        + """
    shared, unnamed = Range("shared"), Range()
    @Range("decorated", metrics=["cpu_clock", lambda: 1.0])
    def decorated(): proflens.mark("mark")
    def work():
        for turn in range(2000):
            with shared, unnamed, Range(f"made {turn % 2}"):
                decorated()
    together(*[work] * 4, lambda: [gc.collect() for _ in range(20)])
    """
    )
    counts = {}
    for row in report["calls"]:
        if row["kind"] == "range":
            counts[row["name"]] = counts.get(row["name"], 0) + row["count"]
    (unnamed,) = (name for name in counts if name.startswith("context_"))
    halves = {"made 0": 4000, "made 1": 4000}
    assert counts == dict.fromkeys(["shared", unnamed, "decorated", "mark"], 8000) | halves
    assert len({row["thread"] for row in calls(report, "shared")}) == 4
    assert not any("still open" in notice for notice in report["notices"])


def test_recordings_start_and_stop_among_ranges_and_allocations(sandbox):
    source = """
    finished, own_ranges = [], []
    shared = Range("shared")
    def records():
        name = threading.current_thread().name
        for turn in range(15):
            with proflens.record("ranges" if turn % 3 == 0 else "samples") as run, Range(name):
                bytes(1 << 20)
            rows = run.profile.to_dict()["calls"]
            own_ranges.append([(row["count"], row["thread"] == name) for row in rows if row["name"] == name])
        finished.append(name)
    def churns():
        while len(finished) < 3:
            with shared:
                proflens.profile(eval("lambda: bytearray(100_000)"))()
    before = dict(os.environ)
    together(records, records, records, churns, churns)
    print(json.dumps([own_ranges, dict(os.environ) == before]))
    """
    assert output_of(sandbox, source) == [[[[1, True]]] * 45, True]


def test_threads_that_decorate_share_one_recording(sandbox):
    source = """
    import time
    def decorates():
        @proflens.profile
        def spin():
            end = time.thread_time() + 0.1
            while time.thread_time() < end: sum(range(10_000))
        spin()
    together(*[decorates] * 4)
    print(json.dumps(proflens.disable().to_dict()))
    """
    report = output_of(sandbox, source, {"PROFLENS": "time"})
    assert len(report["processes"]) == 1
    assert {row["function"].rpartition(".")[2] for row in report["lines"]} == {"spin"}
    assert len({row["thread"] for row in calls(report, "spin")}) == 4


def test_forks_among_ranges_and_allocations(sandbox):
    report = sandbox.run(
        TOGETHER
        + """
    warnings.simplefilter("ignore", DeprecationWarning)
    done, shared = [], Range("shared")
    def churns():
        while not done:
            with shared: bytearray(100_000)
    threads = [threading.Thread(target=churns) for _ in range(3)]
    for thread in threads: thread.start()
    for _ in range(10):
        if not (child := os.fork()):
            with shared, Range("child"): bytearray(100_000)
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0
    done.append(True)
    """
    )
    assert sum(row["count"] for row in calls(report, "child")) == 10


def test_the_program_ends_while_daemons_are_in_ranges(sandbox):
    source = """
    import time
    shared = Range("shared")
    class Last:
        def __del__(self, shared=shared, write=os.write):
            with shared: write(1, b"true")
    def churns():
        while True:
            with shared: bytearray(100_000)
    sys.last, run = Last(), proflens.record().start()
    for _ in range(6): threading.Thread(target=churns, daemon=True).start()
    time.sleep(0.05)
    """
    assert all(output_of(sandbox, source) for _ in range(5))
