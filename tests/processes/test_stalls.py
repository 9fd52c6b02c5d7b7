"""A busy machine may stall any process of a job at any moment."""

import os
import signal
import time

from running import endings, profiled, started, until


def supervised(sandbox, source, after_witness, after_program):
    """The output and status of a run whose supervisor does something whenever it has started a process."""
    sandbox.write("program.py", source)
    supervisor = f"""
        import os, subprocess, sys, time, proflens.cli
        start = subprocess.Popen.__init__
        subprocess.Popen.__init__ = lambda *a, **k: start(*a, **k) or {after_program}
        fork = os.fork
        os.fork = lambda: (pid := fork()) and ({after_witness}, pid)[1]
        sys.exit(proflens.cli.main(["run", "-q", "--measure=calls", "program.py"]))
    """
    with started(sandbox, sandbox.write("supervisor.py", supervisor)) as run:
        return run.communicate(timeout=60)[0], run.returncode


def test_a_signal_to_the_group_arrives_once_while_the_supervisor_stalls(sandbox):
    source = """
        import os, signal
        awaited = {signal.SIGTERM, signal.SIGXCPU}
        signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
        os.killpg(0, signal.SIGTERM), signal.sigwait(awaited), os.kill(os.getppid(), signal.SIGXCPU)
        print(signal.sigwait(awaited).name)
    """
    assert supervised(sandbox, source, "time.sleep(0.3)", "time.sleep(0.3)") == ("SIGXCPU\n", 0)


def test_a_signal_to_the_group_just_before_the_program_starts_is_not_lost(sandbox):
    assert supervised(sandbox, "import signal\nsignal.pause()", "os.killpg(0, 15)", None) == (
        "",
        -signal.SIGTERM,
    )


def test_a_child_that_stalls_as_the_run_ends_still_hands_over(sandbox):
    source = """
        import os, signal
        if not (child := os.fork()):
            os.kill(os.getpid(), signal.SIGSTOP), signal.pause()
        os.waitpid(child, os.WUNTRACED), print(child, flush=True)
    """
    with profiled(sandbox, source, "-q") as run:
        child = int(run.stdout.readline())
        until(lambda: not list(sandbox.folder.glob("*.parts/*/manifest")))
        time.sleep(1.2)
        os.kill(child, signal.SIGCONT)
        assert run.wait(60) == 0
    assert endings(sandbox.report("program.proflens"), "worker") == ["outlived"]
