"""Debuggers, coverage and other profilers see what they see alone, and our hits stay exact."""

import cProfile
import json
import pstats
import sys

import pytest
from programs import line

import proflens

MEASURED = """
    import proflens

    @proflens.profile
    def work(n):
        total = 0
        for step in range(n):
            total += helper(step)
        if total < 0:
            print("never")
        return total

    def helper(step):
        return step

    work(3)
    after = 1
"""
SAVED = {"PROFLENS": "time,memory", "PROFLENS_SAVE_FILE": "saved.proflens"}


@pytest.mark.parametrize("core", ["ctrace", "pytrace", *["sysmon"] * (sys.version_info >= (3, 12))])
def test_coverage_sees_the_same_lines(sandbox, core):
    sandbox.write("tool.py", MEASURED)

    def covered(*prefix, **environment):
        sandbox.python(
            *prefix,
            "-m",
            "coverage",
            "run",
            "--include=tool.py",
            "tool.py",
            env={"COVERAGE_CORE": core} | environment,
        )
        sandbox.python("-m", "coverage", "json")
        return json.loads((sandbox.folder / "coverage.json").read_text())["files"]["tool.py"][
            "executed_lines"
        ]

    alone = covered()
    assert covered(**SAVED) == alone
    assert line(sandbox.report("saved.proflens"), "total +=")["hits"] == 3
    assert covered("-m", "proflens", "run", "--measure=exact", "-q", "-o", "outer.proflens") == alone
    assert line(sandbox.report("outer.proflens"), "total +=")["hits"] == 3


@pytest.mark.parametrize("how", ["from outside", "breakpoint()"])
def test_pdb_gives_the_same_transcript(sandbox, how):
    words, commands = ["tool.py"], "next\nnext\nstep\nreturn\nbreak 16\ncontinue\ncontinue\n"
    if how == "from outside":
        sandbox.write("tool.py", MEASURED)
        words, commands = ["-m", "pdb", *words], f"break 5\ncontinue\n{commands}quit\n"
    elif sys.version_info[:2] == (3, 13):
        pytest.skip("beside any other tool's line events, 3.13 stops one line after breakpoint()")
    else:
        sandbox.write("tool.py", MEASURED.replace("total = 0", "total = 0; breakpoint()"))
    alone = sandbox.python(*words, input=commands).stdout
    assert "tool.py(16)" in alone
    assert sandbox.python(*words, input=commands, env=SAVED).stdout == alone
    assert line(sandbox.report("saved.proflens"), "total +=")["hits"] == 3


def test_an_existing_tracer_gets_its_events_during_and_after():
    def work():
        first = 1
        return first

    def trace(frame, event, argument):
        if frame.f_code is work.__code__:
            events.append((event, frame.f_lineno))
            return trace

    events, before = [], sys.gettrace()
    sys.settrace(trace)
    try:
        work()
        with proflens.record("time") as run:
            work()
            assert sys.gettrace() is trace
        work()
    finally:
        sys.settrace(before)
    assert events == events[:4] * 3
    assert line(run.profile.to_dict(), "first = 1")["hits"] == 1


def test_cprofile_runs_alongside():
    def work():
        return "profiled twice"

    with proflens.record("time") as run, cProfile.Profile() as other:
        work(), work()
    assert [row[0] for key, row in pstats.Stats(other).stats.items() if key[2] == "work"] == [2]
    assert line(run.profile.to_dict(), "profiled twice")["hits"] == 2
