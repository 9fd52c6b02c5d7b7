"""The timemory adapter on several ranks, and when a signal strikes."""

import json
import signal

import pytest
from mpi_launchers import mpi  # noqa: F401

RANKS = """
    import json, os
    from mpi4py import MPI
    import proflens.compat.timemory as timemory
    for _ in range(MPI.COMM_WORLD.rank + 1):
        with timemory.util.marker(["wall_clock"], key="step"):
            pass
    json.dump(timemory.get(), open(f"got{MPI.COMM_WORLD.rank}.json", "w"))
"""


def laps(path, key="wall_clock"):
    ranks = json.loads(path.read_text())["timemory"][key]["ranks"]
    return [(rank["rank"], row["prefix"], row["entry"]["laps"]) for rank in ranks for row in rank["graph"]]


@pytest.mark.parametrize("mpi", ["mpich"], indirect=True)
@pytest.mark.parametrize(
    ("env", "expected"),
    [
        ({}, [(0, ">>> step", 6)]),
        (
            {"TIMEMORY_COLLAPSE_PROCESSES": "0"},
            [(0, "|0>>> step", 1), (1, "|1>>> step", 2), (2, "|2>>> step", 3)],
        ),
        ({"TIMEMORY_NODE_COUNT": "2"}, [(0, "|0:1>>> step", 3), (2, "|2>>> step", 3)]),
    ],
)
def test_rank_0_gets_and_writes_the_results_of_all(sandbox, mpi, env, expected):  # noqa: F811
    sandbox.write("job.py", RANKS)
    mpi.python(sandbox, 3, "job.py", env=env)
    output = sandbox.folder / "timemory-job-output"
    assert laps(sandbox.folder / "got0.json") == laps(output / "wall.json") == expected
    assert [(rank, count) for rank, _, count in laps(sandbox.folder / "got1.json")] == [(1, 2)]
    assert not list(output.glob(".*"))


STRUCK = """
    import ctypes, resource, signal
    import proflens.compat.timemory as timemory
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    timemory.enable_signal_detection([timemory.signals.Signal.Terminate, timemory.signals.Signal.SegFault])
    timemory.set_exit_action(lambda number: print("action", number))
    with timemory.util.marker(["wall_clock"], key="open"):
        {}
"""


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGSEGV])
def test_a_detected_signal_writes_the_results_and_exits_with_its_number(sandbox, number):
    sandbox.write("job.py", STRUCK.format(f"signal.raise_signal({number})"))
    result = sandbox.python("job.py", status=number)
    assert result.stdout.endswith(f"action {number}\n")
    assert number.name in result.stderr and "line 7" in result.stderr
    assert laps(sandbox.folder / "timemory-job-output" / "wall.json") == [(0, ">>> open", 1)]


def test_a_real_fault_prints_the_stack_and_kills(sandbox):
    sandbox.write("job.py", STRUCK.format("ctypes.string_at(0)"))
    assert "line 7" in sandbox.python("job.py", status=-signal.SIGSEGV).stderr


def test_detection_can_be_switched_off_again(sandbox):
    sandbox.write("job.py", STRUCK.format("timemory.disable_signal_detection(), signal.raise_signal(15)"))
    assert sandbox.python("job.py", status=-signal.SIGTERM).stderr == ""
