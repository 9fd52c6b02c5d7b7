"""However a program ends, it ends as it would have, and its profile says how and where."""

import ctypes
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from garbage import earlier_garbage_frozen  # noqa: F401
from programs import MIB, calls, line
from running import EXACT, endings, profiled, until

import proflens

PROGRAM = """
    import ctypes, faulthandler, os, resource, signal, sys
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    def fill():
        for _ in range(3):
            held.append(bytearray(8 << 20))
        {ending}  # END
    held = []
    fill()
    print("not reached")
"""
EXCEPTIONS = {"1 / 0": "ZeroDivisionError"}
# The statement, the status, the ending, whether the profile is complete, and what the report says.
ENDINGS = [
    ("sys.exit(3)", 3, "exit", True, None),
    ("1 / 0", 1, "exit", True, "ended with an uncaught ZeroDivisionError"),
    ("os._exit(4)", 4, "exit", False, "exited with status 4"),
    ("ctypes.CDLL(None).exit(5)", 5, "exit", True, "exited with status 5"),
    ("os.execvp('false', ['false'])", 1, "exec", True, None),
    ("signal.raise_signal(signal.SIGINT)", -2, "SIGINT", True, "interrupted by Ctrl-C"),
    ("os.kill(os.getpid(), signal.SIGTERM)", -15, "SIGTERM", False, "was killed by SIGTERM"),
    ("signal.raise_signal(signal.SIGHUP)", -1, "SIGHUP", False, "was killed by SIGHUP"),
    ("os.abort()", -6, "SIGABRT", False, "crashed with SIGABRT"),
    ("ctypes.string_at(0)", -11, "SIGSEGV", False, "crashed with SIGSEGV"),
    ("faulthandler.enable(), ctypes.string_at(0)", -11, "SIGSEGV", False, "crashed with SIGSEGV"),
    (
        "signal.signal(15, signal.signal(15, print)), signal.raise_signal(15)",
        -15,
        "SIGTERM",
        False,
        "SIGTERM",
    ),
]


@pytest.mark.parametrize(("statement", "status", "ending", "complete", "words"), ENDINGS)
def test_nothing_is_lost_and_the_status_is_a_plain_runs(sandbox, statement, status, ending, complete, words):
    sandbox.write("program.py", PROGRAM.format(ending=statement))
    sandbox.python("program.py", status=status)
    result = sandbox.proflens("run", EXACT, "program.py", status=status)
    report = sandbox.report("program.proflens")
    (process,) = report["processes"]
    assert (result.stdout, process["ending"], report["complete"]) == ("", ending, complete)
    assert process["exception"] == ("KeyboardInterrupt" if ending == "SIGINT" else EXCEPTIONS.get(statement))
    assert process["exit_status"] == (status if ending == "exit" else None)
    assert (line(report, "held.append")["hits"], line(report, "# END")["hits"]) == (3, 1)
    assert report["memory"]["cpu"]["blocks"][0]["line"] == line(report, "held.append")["line"]
    still_open = [row for row in report["lines"] if row["source"] == "fill()"] + calls(report, "fill")
    assert [round(row["memory"]["cpu"]["net"] / MIB) for row in still_open] == [24, 24]
    if words:
        assert process["last_line"] == line(report, "# END")["line"]
        assert words in " ".join(result.stderr.split())


@pytest.mark.parametrize(("statement", "status", "ending", "complete", "words"), ENDINGS)
def test_a_sampled_run_ends_alike(sandbox, statement, status, ending, complete, words):
    report = sandbox.run(PROGRAM.format(ending=statement), status=status)
    (process,) = report["processes"]
    assert (process["ending"], report["complete"]) == (ending, complete)
    assert line(report, "held.append")["memory"]["cpu"]["net"] // MIB == 24
    assert not words or process["last_line"] == 6


@pytest.mark.parametrize(
    ("source", "exception"),
    [
        ("import json\njson.loads('s3' + 'cret')", "json.decoder.JSONDecodeError"),
        ("class Mine(Exception): pass\nraise Mine('s3' + 'cret')", "Mine"),
        ("not Python", "NameError"),
        ("not Python at all", "SyntaxError"),
        ("import code\ncode.InteractiveInterpreter().runsource('1 / 0')\nraise SystemExit(1)", None),
    ],
)
def test_an_uncaught_exception_leaves_its_type_but_not_its_message(sandbox, source, exception):
    assert sandbox.run(source, status=1)["processes"][0]["exception"] == exception
    assert "s3cret" not in str(proflens.load(sandbox.folder / "program.proflens")._tables)


def test_a_switch_reports_an_uncaught_exception(sandbox):
    sandbox.write("program.py", "import proflens\nproflens.profile(lambda: {}[0])()")
    said = sandbox.python("program.py", env={"PROFLENS": "time"}, status=1).stderr
    assert "ended with an uncaught KeyError" in said


@pytest.mark.parametrize("by_itself", [True, False])
def test_a_server_that_handles_sigterm_and_raises_it_again_has_shut_down(sandbox, by_itself):
    source = f"""
        import os, signal, time
        asked = []
        signal.signal(signal.SIGTERM, lambda *_: asked.append(True))
        print(os.getpid(), flush=True)
        while not asked:
            time.sleep(0.01)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTERM) if {by_itself} else os.system("kill $PPID")
    """
    with profiled(sandbox, source) as run:
        os.kill(int(run.stdout.readline()), signal.SIGTERM)
        said = run.communicate(timeout=60)[1]
    report = sandbox.report("program.proflens")
    assert (run.returncode, endings(report, "main"), report["complete"]) == (-15, ["SIGTERM"], by_itself)
    assert ("shut down on SIGTERM" in said, "killed by SIGTERM" in said) == (by_itself, not by_itself)


def test_the_program_sees_and_keeps_its_own_handlers(sandbox):
    source = """
        import signal, subprocess, sys
        print([signal.getsignal(number) for number in (2, 11, 13, 15, 17)], signal.pthread_sigmask(0, []))
        masks = subprocess.getoutput("grep -E 'Sig(Blk|Ign)' /proc/self/status").split()[1::2]
        print([int(mask, 16) & ~(1 << 32) for mask in masks])  # glibc takes signal 33 once a thread starts
        print(signal.signal(signal.SIGTERM, lambda *_: print("handled")))
        signal.raise_signal(signal.SIGTERM)
        signal.signal(signal.SIGTERM, signal.SIG_IGN), signal.raise_signal(signal.SIGTERM)
        sys.exit(7)
    """
    sandbox.write("program.py", source)
    plain = sandbox.python("program.py", status=7).stdout
    assert sandbox.proflens("run", "program.py", status=7).stdout == plain and "handled" in plain
    assert sandbox.report("program.proflens")["complete"]


@pytest.mark.parametrize("send", [os.kill, os.killpg])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_arrives_once_whether_sent_to_the_supervisor_or_its_group(sandbox, send, number):
    source = """
        import signal
        awaited = {signal.SIGINT, signal.SIGTERM, signal.SIGXCPU}
        signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
        print(flush=True)
        while (number := signal.sigwait(awaited)) != signal.SIGXCPU:
            print(int(number), flush=True)
    """
    with profiled(sandbox, source, "-q") as run:
        run.stdout.readline()
        send(run.pid, number)
        assert run.stdout.readline() == f"{number}\n"
        os.kill(run.pid, signal.SIGXCPU)  # forwarded after any second copy
        assert (run.stdout.read(), run.wait(60)) == ("", 0)


def test_only_the_supervisor_goes_by_its_name(sandbox):
    """Else `pkill -f proflens` would pass for a signal to the group, and not be forwarded."""
    with profiled(sandbox, "print(flush=True)\ninput()") as run:
        run.stdout.readline()
        children = Path(f"/proc/{run.pid}/task/{run.pid}/children").read_text().split()
        commands = [Path(f"/proc/{pid}/cmdline").read_text().strip("\0").split("\0") for pid in children]
    assert sorted(commands) == sorted([["witness"], [sys.executable, "program.py"]])


def test_a_running_job_can_be_read_and_sigkill_leaves_its_last_checkpoint(sandbox):
    sandbox.run("earlier = 1")
    source = """
        import os, time
        def hold():
            block, _, _ = bytearray(30 * 2**20), print(os.getpid(), flush=True), time.sleep(600)
        hold()
    """

    def report_in_hold():
        report = sandbox.report("program.proflens")
        return report["memory"]["cpu"]["peak"] > 30 * MIB and report

    with profiled(sandbox, source) as run:
        pid = int(run.stdout.readline())
        running = until(report_in_hold)
        assert (endings(running, "main"), running["complete"]) == (["running"], False)
        assert "newer than" in running["notices"][0]
        os.kill(pid, signal.SIGKILL)
        said = " ".join(run.communicate(timeout=60)[1].split())
        assert run.returncode == -signal.SIGKILL
    report = sandbox.report("program.proflens")
    assert "was killed by SIGKILL; it was last seen in program.py:3" in said
    assert report["findings"][0]["kind"] == "killed"
    figures = line(report, "time.sleep")["memory"]["cpu"]
    # Python may have opened an arena of 1 MiB meanwhile.
    assert {figures[name] // MIB for name in ("allocated", "net", "rise", "peak")} <= {30, 31}


@pytest.mark.parametrize("switch", ["record", "variable"])
@pytest.mark.parametrize(
    ("statement", "status", "ending"),
    [("os.kill(os.getpid(), 15)", -15, "SIGTERM"), ("os.execvp('true', ['true'])", 0, "exec")],
)
def test_a_recording_that_has_no_time_to_report_says_where_its_log_is(
    sandbox, switch, statement, status, ending
):
    source = f"""
        import os, sys, proflens
        @proflens.profile
        def work():
            for _ in range(3):
                counted = 1
            {statement}
        if sys.argv[1] == "record":
            proflens.record("time").start()
        work()
    """
    sandbox.write("program.py", source)
    env = {"TMPDIR": str(sandbox.folder), "PROFLENS": "time" * (switch == "variable")}
    (said,) = sandbox.python("program.py", switch, env=env, status=status).stderr.splitlines()
    sandbox.python("-c", "import proflens; proflens.record().start().stop()", env=env)  # sweeps the folder
    report = sandbox.report(said.split("`")[1].removeprefix("proflens report "))
    assert (endings(report, "main"), line(report, "counted")["hits"]) == ([ending], 3)


def test_os_exit_still_gives_the_report_of_a_switch(sandbox):
    sandbox.write("program.py", "import os, proflens\n@proflens.profile\ndef f():\n    os._exit(6)\nf()")
    sandbox.python("program.py", env={"PROFLENS": "time", "PROFLENS_SAVE_FILE": "out.proflens"}, status=6)
    assert line(sandbox.report("out.proflens"), "_exit(6)")["hits"] == 1


def test_os_exit_cuts_short_only_the_main_program_and_its_line_is_named_without_lines(sandbox):
    sandbox.write("program.py", "import os\nif not os.fork():\n    os._exit(0)\nos.wait()\nos._exit(0)")
    sandbox.proflens("run", "--measure", "calls", "program.py")
    report = sandbox.report("program.proflens")
    assert (report["complete"], report["processes"][0]["last_line"]) == (False, 5)
    assert [(found["kind"], found["line"]) for found in report["findings"] if found["alarm"]] == [
        ("killed", 5)
    ]
    sandbox.proflens("diff", "program.proflens", "program.proflens", "--fail-over", "time=10%")


def test_a_switch_that_saves_a_profile_survives_a_signal(sandbox):
    sandbox.write(
        "program.py", "import os, proflens\n@proflens.profile\ndef f():\n    os.kill(os.getpid(), 15)\nf()"
    )
    sandbox.python("program.py", env={"PROFLENS": "time", "PROFLENS_SAVE_FILE": "out.proflens"}, status=-15)
    report = sandbox.report("out.proflens")
    assert (endings(report, "main"), report["processes"][0]["last_line"]) == (["SIGTERM"], 4)


@pytest.mark.parametrize("number", [0, signal.SIGTERM])
def test_work_from_before_a_measure_was_added_counts_once_however_it_ends(sandbox, number):
    source = f"""
        import multiprocessing, os, proflens
        @proflens.profile
        def work():
            return 1
        with multiprocessing.get_context("fork").Pool(1) as pool:
            work(), pool.apply(work)
            proflens.enable("memory")
            pool.apply(work)
        work()
        os.kill(os.getpid(), {number:d})
    """
    sandbox.write("program.py", source)
    switches = {"PROFLENS": "time", "PROFLENS_SAVE_FILE": "out.proflens"}
    sandbox.python("program.py", env=switches, status=-number)
    report = sandbox.report("out.proflens")
    assert endings(report, "main") == ["SIGTERM" if number else "exit"]
    assert [(row["role"], row["hits"]) for row in report["lines"]] == [("main", 2), ("worker", 2)]
    assert any("started before a measure was added" in notice for notice in report["notices"])


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_go_on_with_their_measures_when_more_are_added(sandbox, method):
    source = f"""
        import multiprocessing, proflens
        @proflens.profile
        def work():
            return 1
        if __name__ == "__main__":
            context = multiprocessing.get_context({method!r})
            proflens.enable("lines")
            with context.Pool(1) as old:
                for measure in ("calls", "memory"):
                    work(), old.apply(work)
                    proflens.enable(measure)
                with context.Pool(1) as new:
                    work(), old.apply(work), new.apply(work)
            proflens.disable().save("out.proflens")
    """
    sandbox.write("program.py", source)
    sandbox.python("program.py")
    report = sandbox.report("out.proflens")
    measured = [(row["role"], "memory" in row["measures"]) for row in report["processes"]]
    assert measured == [("main", True), ("worker", False), ("worker", True)]
    assert [(row["role"], row["hits"]) for row in report["lines"]] == [("main", 3), ("worker", 4)]


def test_a_record_block_takes_nothing_from_the_run_around_it(sandbox):
    source = """
        import os, proflens
        def kill_a_child():
            if not (child := os.fork()):
                os.kill(os.getpid(), 9)
            os.waitpid(child, 0)
        with proflens.record("exact") as run:
            kill_a_child()
        kill_a_child()
        run.profile.save("block.proflens")
        with proflens.record("exact"):
            os.kill(os.getpid(), 15)
    """
    report = sandbox.run(source, EXACT, status=-15, env={"TMPDIR": str(sandbox.folder)})
    assert (endings(report, "main"), report["processes"][0]["last_line"]) == (["SIGTERM"], 11)
    assert endings(report, "worker") == ["SIGKILL"] * 2
    assert endings(sandbox.report("block.proflens"), "worker") == ["SIGKILL"]


def test_a_memory_error_is_reported_with_what_was_alive_then(sandbox):
    source = """
        import resource
        peak = len(bytearray(200 * 2**20))
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + 100 * 2**20,) * 2)
        held = bytes(40 * 2**20)
        bytes(150 * 2**20)
    """
    sandbox.write("program.py", source)
    said = sandbox.proflens("run", "program.py", status=1).stderr
    (failure,) = sandbox.report("program.proflens")["out_of_memory"]
    assert (failure["device"], failure["line"], failure["requested"] // MIB) == ("cpu", 6, 150)
    assert (failure["blocks"][0]["bytes"] // MIB, failure["blocks"][0]["line"]) == (40, 5)
    assert (
        "MemoryError" in said and "held = bytes" in said.split("A request for 150 MiB")[1].split("Hottest")[0]
    )


def test_a_tensor_that_does_not_fit_is_reported():
    with proflens.record("memory") as run:
        held = torch.empty(3 * MIB, dtype=torch.uint8)
        with pytest.raises(RuntimeError, match="allocate memory"):
            torch.empty(2**60, dtype=held.dtype)
    (failure,) = run.profile.to_dict()["out_of_memory"]
    assert (failure["requested"], failure["blocks"][0]["bytes"]) == (2**60, 3 * MIB)


CUDA_ALLOCATOR = """
#include <cstddef>
#include <cstdint>
namespace c10 {
struct Device { int8_t type, index; };
void reportMemoryUsageToProfiler(void*, int64_t, size_t, size_t, Device);
void reportOutOfMemoryToProfiler(int64_t, size_t, size_t, Device);
}
extern "C" void take() { c10::reportMemoryUsageToProfiler((void*)4096, 700, 700, 1000, {1, 2}); }
extern "C" void refuse() { c10::reportOutOfMemoryToProfiler(900, 700, 1000, {1, 2}); }
"""


def test_what_a_stand_in_for_the_cuda_allocator_refuses_is_reported(sandbox):
    libraries = Path(torch.__file__).parent / "lib"
    source = sandbox.write("allocator.cpp", CUDA_ALLOCATOR)
    link = [f"-L{libraries}", "-lc10", f"-Wl,-rpath,{libraries}"]
    subprocess.run(["c++", "-shared", "-fPIC", source, "-o", source.with_suffix(".so"), *link], check=True)
    allocator = ctypes.CDLL(str(source.with_suffix(".so")))
    with proflens.record("gpu_memory") as run:
        allocator.take()
        allocator.refuse()
    report = run.profile.to_dict()
    (failure,) = report["out_of_memory"]
    assert [failure[key] for key in ("device", "requested", "live", "reserved")] == [
        "cuda:2",
        900,
        700,
        1000,
    ]
    assert failure["line"] == line(report, "allocator.refuse")["line"]
    assert failure["blocks"] == [{"bytes": 700, "file": __file__, "line": failure["line"] - 1}]
