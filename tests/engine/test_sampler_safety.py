"""The sampler beside a hostile program or system: it changes nothing, never crashes and invents no stack."""

import platform
import sys

import pytest
from programs import MIB, calls, findings, line, path_of
from running import started


def test_the_interpreter_has_no_hook(sandbox):
    sandbox.run("""
        import ctypes, sys
        import numpy as np
        assert (sys.gettrace(), sys.getprofile()) == (None, None)
        if hasattr(sys, "monitoring"):
            assert not any(map(sys.monitoring.get_tool, range(6)))
        api = ctypes.pythonapi
        api.PyInterpreterState_Get.restype = ctypes.c_void_p
        api._PyInterpreterState_GetEvalFrameFunc.restype = ctypes.c_void_p
        hook = api._PyInterpreterState_GetEvalFrameFunc(ctypes.c_void_p(api.PyInterpreterState_Get()))
        assert hook == ctypes.cast(api._PyEval_EvalFrameDefault, ctypes.c_void_p).value
        def grow():
            array = np.zeros(10)
            array.resize(20)  # raises if anything else refers to it
        grow()
    """)


CHURN = """
import threading, time

def left_leaf(n): return n * 2 + 1
def right_leaf(n): return n * 3 + 1
def left_items(n): yield left_leaf(n)
def left(n): return left_leaf(n) + sum(left_items(n))
def right(n): return right_leaf(n) + right_leaf(n)

def churn():
    for n in range(2000):
        left(n), right(n)
    for n in range(20):
        exec(compile(f"def made(): return sum(range({n}))\\nmade()", f"<made {n}>", "exec"), {})

end = time.process_time() + 1
while time.process_time() < end:
    thread = threading.Thread(target=churn)
    thread.start(), churn(), thread.join()
"""


def test_calls_of_nanoseconds_and_dying_threads_and_code_invent_no_stack(sandbox):
    report = sandbox.run(CHURN)
    callers = {
        "left_leaf": {"left", "left_items"},
        "right_leaf": {"right"},
        "left_items": {"left"},
        "left": {"churn"},
        "right": {"churn"},
        "made": {"<module>"},
    }
    for name, allowed in callers.items():
        assert {path_of(report, row)[-2] for row in calls(report, name)} <= allowed, name
    assert calls(report, "left_leaf") or calls(report, "right_leaf")
    assert all(row["source"].strip() for row in report["lines"] if row["file"].endswith("program.py"))
    assert {row["line"] for row in report["lines"] if row["file"].startswith("<made")} <= {1, 2}


def test_greenlets_that_switch_inside_the_allocator_crash_nothing(sandbox):
    report = sandbox.run("""
        import greenlet
        def deep(levels):  # through C, so that each switch copies much of the C stack
            return sum(map(deep, [levels - 1])) if levels else main.switch() or 0
        main = greenlet.getcurrent()
        for _ in range(20):
            others = [greenlet.greenlet(lambda n=n: [deep(n) for _ in range(3)]) for n in range(0, 200, 4)]
            for other in others * 4:
                other.switch()
    """)
    assert report["processes"][0]["exit_status"] == 0


BUSY = """
import signal, time
ALL = signal.valid_signals()
def busy():
    end = time.thread_time() + 0.05
    while time.thread_time() < end: pass
busy()
"""


@pytest.mark.parametrize(
    "rest",
    [
        "assert signal.signal(signal.SIGURG, lambda *_: 1 / 0) == signal.SIG_DFL; busy()",
        "signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGURG]); busy(); assert not signal.sigpending()",
        "signal.pthread_sigmask(signal.SIG_BLOCK, ALL); busy(); assert not signal.sigtimedwait(ALL, 0)",
        "signal.signal(signal.SIGURG, signal.SIG_DFL); busy()",
    ],
    ids=["handler", "pending", "wait", "reset"],
)
def test_the_program_never_gets_the_sampler_s_signal(sandbox, rest):
    assert any("SIGURG" in notice for notice in sandbox.run(BUSY + rest)["notices"])


def test_no_blocking_call_is_interrupted(sandbox):
    sandbox.run("""
        import ctypes
        libc = ctypes.CDLL(None)
        for _ in range(3000):
            sum(range(3000))
            assert libc.usleep(1) == 0
    """)


# A seccomp filter, as a container's: the listed system calls fail with EPERM, here and in all children.
REFUSING = """
import ctypes, os, struct, sys
rules = [(0x20, 0, 0, 0)]
for number in sys.argv[1].split():
    rules += [(0x15, 0, 1, int(number)), (0x06, 0, 0, 0x50001)]
code = b"".join(struct.pack("HBBI", *rule) for rule in [*rules, (0x06, 0, 0, 0x7FFF0000)])
buffer, libc = ctypes.create_string_buffer(code), ctypes.CDLL(None)
program = struct.pack("HP", len(code) // 8, ctypes.addressof(buffer))
zero = ctypes.c_ulong(0)
assert libc.prctl(38, ctypes.c_ulong(1), zero, zero, zero) == 0
assert libc.prctl(22, ctypes.c_ulong(2), program) == 0
os.execv(sys.executable, [sys.executable, *sys.argv[2:]])
"""
NAP = "import time\nkept = bytes(8 << 20)\ntime.sleep(0.3)\n"
PROCESS_VM_READV, PREAD = {"x86_64": (310, 17), "aarch64": (270, 67)}[platform.machine()]


def test_the_proc_file_stands_in_for_a_refused_system_call(sandbox):
    sandbox.write("refusing.py", REFUSING), sandbox.write("program.py", NAP)
    sandbox.python("refusing.py", PROCESS_VM_READV, "-m", "proflens", "run", "-q", "program.py")
    report = sandbox.report("program.proflens")
    assert line(report, "time.sleep")["states"]["sleep"] > 0
    assert not [notice for notice in report["notices"] if "free-threaded" not in notice]


def test_where_memory_cannot_be_read_a_notice_says_so_and_allocations_keep_their_lines(sandbox):
    # The dynamic linker needs pread too, so the filter comes once everything is loaded.
    script = REFUSING.replace("sys.argv[1]", f"'{PROCESS_VM_READV} {PREAD}'").rpartition("os.execv")[0]
    script = "import proflens.recorder.session, proflens.api.profile, proflens.storage.job_logs\n" + script
    script += "if os.fork(): sys.exit(os.wait()[1] > 0)\n"
    script += "with proflens.record() as run:\n    kept = bytes(8 << 20)\n"
    script += "report = run.profile.to_dict()\nprint(report['notices'])\n"
    script += "print(report['lines'][-1]['memory']['cpu']['net'] >> 20)"
    sandbox.write("program.py", script)
    output = sandbox.python("program.py").stdout
    assert "process_vm_readv" in output and output.endswith("\n8\n")


def test_functions_that_reach_a_worker_through_cloudpickle_have_their_file(sandbox):
    pytest.importorskip("cloudpickle")
    sandbox.write("fat.py", "def task():\n    return len(bytes(20 << 20))\n")
    sandbox.write("slow.py", "def task():\n    __import__('time').sleep(0.3)\n")
    report = sandbox.run("""
        import cloudpickle, runpy, subprocess, sys
        tasks = [runpy.run_path(name)["task"] for name in ("fat.py", "slow.py")]
        worker = "import pickle, sys; [task() for task in pickle.load(sys.stdin.buffer)]"
        subprocess.run([sys.executable, "-c", worker], input=cloudpickle.dumps(tasks), check=True)
    """)
    fat, slow = line(report, "bytes(20", "worker"), line(report, "sleep(0.3)", "worker")
    assert fat["file"].endswith("/fat.py") and fat["memory"]["cpu"]["rise"] >= 20 * MIB
    assert (slow["file"], 2) in [(row["file"], row["line"]) for row in findings(report, "hot_line")]


def test_a_forked_worker_is_not_charged_to_the_line_that_forked_it(sandbox):
    report = sandbox.run("""
        import multiprocessing, time
        def task():
            time.sleep(0.3)
        worker = multiprocessing.get_context("fork").Process(target=task)
        worker.start()
        worker.join()
    """)
    assert [row["source"].strip() for row in report["lines"] if row["role"] == "worker"] == [
        "time.sleep(0.3)"
    ]


def test_the_time_for_which_a_fork_stops_the_sampler_goes_to_its_line(sandbox):
    sandbox.write(
        "forks.py",
        """
        import os, time
        os.register_at_fork(before=lambda: time.sleep(0.3))  # the oldest hook runs last
        import proflens
        with proflens.record() as run:
            if not os.fork():
                os._exit(0)
            time.sleep(0.05)
        os.wait()
        (row,) = [row for row in run.profile.to_dict()["lines"] if "os.fork()" in row["source"]]
        print(row["time_ns"])
        """,
    )
    with started(sandbox, "forks.py") as process:
        output, errors = process.communicate(timeout=60)
    assert process.returncode == 0, errors
    assert int(output) > 290_000_000


def test_a_script_that_is_edited_while_it_runs_keeps_its_text(sandbox):
    report = sandbox.run("""
        def late():
            return bytes(1 << 22), "as it ran"
        kept = bytes(1 << 20)
        with open(__file__, "w") as file:
            file.write("# edited\\n" * 9)
        # The deaths of so many code objects make the sampler read every other one again.
        len([late.__code__.replace() for _ in range(60_000)])
        late()
    """)
    assert line(report, "as it ran")["memory"]["cpu"]["rise"] >= 4 * MIB
    assert not [row for row in report["lines"] if row["source"] == "# edited"]


def test_free_keeps_errno(sandbox):
    sandbox.run("""
        import ctypes
        api = ctypes.PyDLL(None, use_errno=True)
        api.PyMem_RawMalloc.restype = ctypes.c_void_p
        for number in range(5):
            block = ctypes.c_void_p(api.PyMem_RawMalloc(ctypes.c_size_t(1 << 20)))
            exec(compile("ctypes.set_errno(77); api.PyMem_RawFree(block)", f"missing{number}.py", "exec"))
            assert ctypes.get_errno() == 77
    """)


@pytest.mark.skipif(sys.version_info >= (3, 12), reason="later versions crash by themselves")
def test_a_library_can_free_objects_after_the_interpreter_has_gone(sandbox):
    sandbox.run("""
        import ctypes
        api = ctypes.pythonapi
        api.PyObject_Malloc.restype = ctypes.c_void_p
        for block in [api.PyObject_Malloc(ctypes.c_size_t(512)) for _ in range(10_000)]:
            api.__cxa_atexit(api.PyObject_Free, ctypes.c_void_p(block), None)
    """)


def test_a_pointer_to_a_frame_may_hold_anything(sandbox):
    """The sampler can read one from a part of the C stack that has been used again since."""
    report = sandbox.run("""
        import ctypes, sys, time
        def torn(values):
            frame = ctypes.c_size_t.from_address(id(sys._getframe()) + object.__basicsize__ + 8).value
            previous = ctypes.c_ssize_t.from_address(frame + (48 if sys.version_info < (3, 12) else 8))
            real = previous.value
            for previous.value in values:
                time.sleep(0.02)
            previous.value = real
        time.sleep(0.05)
        torn([-8, -16, -64, -4096, 8, 1 << 47, 1 << 62])
    """)
    assert report["complete"]
