"""The tracker and the checkpoint thread, while threads allocate without the GIL."""

from programs import MIB, line
from running import profiled, until

# zlib releases the GIL, and allocates meanwhile.
CHURN = """
    import os, threading, time, zlib
    import proflens

    def churn():
        with proflens.Range("churn"):
            while not done.is_set():
                zlib.decompress(zlib.compress(bytes(20_000), 1))

    done = threading.Event()
    threads = [threading.Thread(target=churn) for _ in range(3)]
    for thread in threads:
        thread.start()
"""


def test_recordings_start_stop_and_are_read_while_threads_allocate(sandbox):
    program = """
    for _ in range(8):
        with proflens.record(timeline=True, wrap="malloc") as outer, proflens.record():
            block = bytearray(8 << 20)
            time.sleep(0.005)
            del block
        lines = outer.profile.to_dict()["lines"]
        print(*(row["memory"]["cpu"]["net"] for row in lines if row["source"].endswith("<< 20)")))
    done.set()
    """
    sizes = sandbox.python(sandbox.write("program.py", CHURN + program)).stdout.split()
    assert [round(int(size) / MIB) for size in sizes] == [8] * 8


def test_checkpoints_are_written_while_totals_and_tables_grow(sandbox):
    program = """
    from proflens.recorder import _native
    stopper = threading.Thread(target=lambda: (input(), done.set()))
    stopper.start()
    steps, kept = 0, []
    while not done.is_set():
        with proflens.Range(f"step {steps % 500}", metrics=["cpu_clock"]):
            kept = [*kept[-20:], bytearray(5000 + steps)]
        steps += 1
        _native.checkpoint_soon()
        if steps == 1:
            print(flush=True)
    print(steps)
    """
    with profiled(sandbox, CHURN + program, "-q", "--timeline", "--wrap", "malloc") as run:
        run.stdout.readline()
        (log,) = sandbox.folder.glob("*.parts/*/*.log")
        for _ in range(10):
            size = log.stat().st_size
            until(lambda size=size: log.stat().st_size != size)
        steps = int(run.communicate("\n")[0])
    assert line(sandbox.report("program.proflens"), "steps += 1")["hits"] == steps


def test_recordings_that_stopped_during_an_event_of_another_thread_give_up_their_places(sandbox):
    program = """
        import threading
        import proflens

        entered, released = threading.Event(), threading.Event()

        def blocking():
            entered.set()
            return released.wait()

        def work():
            with proflens.Range("work", metrics=[blocking]):
                pass

        with proflens.record("ranges"):
            thread = threading.Thread(target=work)
            thread.start()
            entered.wait()
            for _ in range(7):
                with proflens.record("ranges"):
                    pass
            released.set()
            with proflens.record("ranges") as run:
                proflens.mark("ninth")
            thread.join()
        print("ninth" in str(run.profile))
    """
    assert sandbox.python(sandbox.write("program.py", program)).stdout == "True\n"
