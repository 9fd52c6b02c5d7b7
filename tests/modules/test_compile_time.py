"""torch.compile's own work in the call tree."""

import sys

import pytest
import torch

import proflens


def test_a_compilation_is_one_node_and_the_report_names_it():
    torch.compiler.reset()
    compiled = torch.compile(lambda x: x.sin() + 1, backend="eager")
    with proflens.record("time") as run:
        compiled(torch.ones(2))
    calls = run.profile.to_dict()["calls"]
    entries = {row["id"] for row in calls if row["name"] == "CatchErrorsWrapper.__call__"}
    assert entries and not entries & {row["parent"] for row in calls}
    assert "`torch.compile` compiling" in " ".join(str(run.profile).split())


AFTER_A_FAILURE = """
    import contextlib, os, sys, threading, torch._dynamo, proflens

    def leaf():
        pass

    def in_a_thread():
        thread = threading.Thread(target=leaf)
        thread.start()
        thread.join()

    def tracer_removed():
        sys.settrace(None)
        leaf()

    for around in proflens.record("calls"), contextlib.nullcontext():
        if os.fork():  # one import of Dynamo serves both
            os.wait()
            continue
        with around, contextlib.suppress(torch._dynamo.exc.Unsupported):
            torch.compile(lambda: torch._dynamo.graph_break(), fullgraph=True, backend="eager")()
        for work in leaf, in_a_thread, tracer_removed, leaf:
            with proflens.record("calls") as run:
                work()
            report = run.profile.to_dict()
            seen = any(row["name"] == "leaf" for row in report["calls"])
            noticed = any("Another tool" in notice for notice in report["notices"])
            print("seen" * seen + "noticed" * noticed, flush=True)
        os._exit(0)
"""


@pytest.mark.skipif(sys.version_info >= (3, 12), reason="only Python 3.11 needs the frame hook")
def test_after_a_failed_compilation_a_notice_comes_only_with_missing_calls(sandbox):
    """Dynamo then keeps the frame hook for good, and passes frames on to the one that it found there."""
    outcomes = sandbox.python(sandbox.write("program.py", AFTER_A_FAILURE)).stdout.split()
    assert outcomes == ["seen"] * 4 + ["seen", "noticed", "noticed", "seen"]
