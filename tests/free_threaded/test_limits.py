"""What needs a GIL is left out, and says so."""

import pytest
from programs import calls, line

import proflens
from proflens.base import notices

SPINS = """
    import proflens, sys, time
    with proflens.Range("counted"):
        while time.thread_time() < 0.3: sum(range(10_000))  # spins
    assert not sys._is_gil_enabled() and not any(map(sys.monitoring.get_tool, range(6)))
"""


@pytest.mark.parametrize(
    ("flags", "lacking"),
    [
        ([], []),
        (["--measure=exact"], [notices.FREE_THREADED_NOT_TRACED]),
        (["--flat", "--timeline", "--metrics=cpu_clock"], [notices.FREE_THREADED_NOT_TRACED]),
        (["--measure=modules"], [notices.FREE_THREADED_TORCH]),
        (["--measure=all,c_calls"], [notices.FREE_THREADED_NOT_TRACED, notices.FREE_THREADED_TORCH]),
    ],
)
def test_every_measure_gives_samples_and_says_what_they_lack(sandbox, flags, lacking):
    report = sandbox.run(SPINS, *flags)
    assert set(report["notices"]) == {notice() for notice in [notices.FREE_THREADED_MEMORY, *lacking]}
    assert line(report, "# spins")["samples"] and line(report, "# spins")["hits"] is None
    assert [row["count"] for row in calls(report, "counted")] == [1]


def test_ranges_alone_lack_nothing(sandbox):
    report = sandbox.run(SPINS, "--measure=ranges")
    assert not report["notices"] and [row["count"] for row in calls(report, "counted")] == [1]


def test_what_has_no_sampled_form_is_refused(sandbox):
    sandbox.write("program.py", "print('ran')")
    result = sandbox.proflens("run", "--steps=1:2", "program.py", status=2)
    assert "needs a Python with a GIL" in result.stderr and not result.stdout
    with pytest.raises(proflens.ProflensError, match="needs a Python with a GIL"):
        proflens.profile_model(None)


def test_timemory_lets_the_program_run_and_says_why_it_measures_nothing(sandbox):
    program = """
import proflens.compat.timemory as timemory
with timemory.profile(["wall_clock"]), timemory.timer("timed"), timemory.trace():
    print("ran")
timemory.finalize()
"""
    result = sandbox.python("-c", program)
    assert result.stdout == "ran\n" and result.stderr.count("cannot be traced") == 1


def test_doctor_finds_what_works(sandbox):
    rows = sandbox.proflens("doctor").stdout.splitlines()
    verdicts = {row[7:27].strip(): row[:7].strip() for row in rows}
    assert verdicts["lines and calls"] == "absent"
    for subject in ("free threading", "sampled stacks", "thread states", "native heap", "logs and signals"):
        assert verdicts[subject] == "ok"


def test_a_report_claims_no_check_that_needs_variables(sandbox):
    sandbox.run(SPINS + "    kept = bytes(8 << 20)")
    said = " ".join(sandbox.proflens("report", "program.proflens").stdout.split())
    checked = said.partition("Checked: ")[2].partition(".")[0]
    assert "forked copies" in checked and "growth" not in checked and "dead variables" not in checked
