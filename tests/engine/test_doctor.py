"""Each of `doctor`'s checks that needs no torch passes, and fails when what it checks is broken."""

import asyncio
import sys
import threading
import time
from collections import UserDict
from types import SimpleNamespace

import pytest
from doctoring import expect_broken, verdict_of

from proflens import cli
from proflens.annotations import nvtx_bridge
from proflens.cli import checks
from proflens.cli.checks import interpreter, process, sampler
from proflens.recorder import _native
from proflens.recorder.probes.memory_inspector import Probe, growth
from proflens.recorder.settings import Settings


def without(*names):
    """Recordings get none of these kinds of event."""

    def sabotage(monkeypatch):
        def reduced(settings, request, whole=Settings.__init__):
            whole(settings, request)
            vars(settings).update(dict.fromkeys(names, 0))

        monkeypatch.setattr(Settings, "__init__", reduced)

    return sabotage


def holding(pick):
    """A profile function holds on to something of each call, as a faulty engine would."""

    def sabotage(monkeypatch):
        held = []

        def report_of(work, *measures):
            sys.setprofile(lambda frame, event, _: event == "call" and held.append(pick(frame)))
            try:
                return checks.report_of(work, *measures)
            finally:
                sys.setprofile(None)

        monkeypatch.setattr(interpreter, "report_of", report_of)

    return sabotage


def replacing(owner, name, stand_in):
    return lambda monkeypatch: monkeypatch.setattr(owner, name, stand_in)


def without_looks(monkeypatch):
    def start(probe, context, whole=Probe.__init__):
        whole(probe, context)
        probe.abandon()

    monkeypatch.setattr(Probe, "__init__", start)


def unguarded(monkeypatch):
    monkeypatch.setattr(process, "_DIES", process._DIES.replace("(signal.SIGTERM)", "(signal.SIGKILL)"))


async def blocking_sleep(seconds):
    time.sleep(seconds)


SLOW_WITHOUT_NUMPY = SimpleNamespace(accumulate=lambda count: sum(range(int(count))))

CASES = [
    ("sampled stacks", without("sampled", "sampled_calls", "sampled_memory"), "no sample fell"),
    (
        "thread states",
        replacing(time, "sleep", lambda seconds: threading.Event().wait(seconds)),
        "state sleep",
    ),
    (
        "native frames",
        replacing(sampler, "np", SimpleNamespace(arange=float, add=SLOW_WITHOUT_NUMPY)),
        "numpy",
    ),
    ("sampled tasks", replacing(asyncio, "sleep", blocking_sleep), "wait is not seen"),
    ("lines and calls", without("lines"), "hits are wrong"),
    ("lines and calls", without("calls"), "calls are missed"),
    ("code objects", without("calls"), "not seen"),
    ("code objects", holding(lambda frame: frame.f_code), "kept alive"),
    ("arguments", holding(lambda frame: frame.f_locals.get("argument")), "outlives"),
    ("threads, imports", without("calls"), "not a node"),
    ("threads, imports", replacing(threading, "_active", UserDict(threading._active)), "not found"),
    ("asyncio tasks", replacing(asyncio.Handle, "_run", lambda it: it._callback(*it._args)), "filed under"),
    ("Python objects", without("cpu_memory"), "but 0 were seen"),
    ("variables", without_looks, "lacks its variable's name"),
    ("variables", replacing(growth.GrowthTracer, "report", lambda self: None), "is not found"),
    ("clock", replacing(_native, "ticks", lambda: 0), "disagrees"),
    ("native heap", without("cpu_memory"), "but 0 were seen"),
    ("--wrap malloc", without("wrapped"), "was not seen"),
    ("logs and signals", unguarded, "status -9"),
    ("logs and signals", replacing(process, "_DIES", f"\n{process._DIES}"), "did not write its log"),
    ("NVTX", replacing(nvtx_bridge, "connect", lambda: None), "does not reach"),
]


@pytest.mark.parametrize("subject", dict.fromkeys(case[0] for case in CASES))
def test_a_check_passes(subject):
    assert verdict_of(subject)[0] == "ok"


@pytest.mark.parametrize(
    ("key", "subject", "words"),
    [
        ("sampler_thread", "sampled stacks", "thread could not start"),
        ("sampler_reads", "sampled tasks", "refuses both process_vm_readv"),
        ("thread_states", "thread states", "kinds of waiting are estimated"),
        ("native_frames", "native frames", "no CPU-time signal"),
    ],
)
def test_what_the_system_forbids_the_sampler_is_absent_with_its_reason(monkeypatch, key, subject, words):
    status = _native.status
    monkeypatch.setattr(_native, "status", lambda: status() | {key: False})
    verdict, detail, _ = verdict_of(subject)
    assert verdict == "absent" and words in detail
    assert [words in notice for notice in checks.report_of(lambda: None)["notices"]] == [True]


@pytest.mark.parametrize(("subject", "sabotage", "words"), CASES)
def test_a_check_can_fail(monkeypatch, subject, sabotage, words):
    sabotage(monkeypatch)
    expect_broken(subject, words)


def test_a_pause_between_the_readings_of_two_clocks_is_no_fault(monkeypatch):
    def ticks_then_a_pause(read=_native.ticks):
        ticks = read()
        time.sleep(next(pauses, 0))
        return ticks

    pauses = iter([0.05])
    monkeypatch.setattr(_native, "ticks", ticks_then_a_pause)
    assert verdict_of("clock")[0] == "ok"


def doctor(monkeypatch, capsys, subjects):
    chosen = {subject: checks.all_checks()[subject] for subject in subjects}
    monkeypatch.setattr(checks, "all_checks", lambda: chosen)
    status = cli.main(["doctor"])
    return status, [(row[:7].strip(), row[7:27].strip()) for row in capsys.readouterr().out.splitlines()[2:]]


def test_a_missing_torch_takes_one_row_and_is_no_fault(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "torch", None)
    status, rows = doctor(monkeypatch, capsys, ["torch's tensors", "FLOPs", "GPU time", "arguments"])
    assert (status, rows[:3]) == (
        0,
        [("absent", "torch's tensors"), ("ok", "arguments"), ("ok", "--metrics")],
    )


def test_a_fault_sets_the_status_and_the_other_checks_go_on(monkeypatch, capsys):
    monkeypatch.setattr(_native, "ticks", lambda: 0)
    status, rows = doctor(monkeypatch, capsys, ["clock", "arguments"])
    assert (status, rows[:2]) == (1, [("BROKEN", "clock"), ("ok", "arguments")])


def test_a_cause_that_two_checks_share_is_given_once(monkeypatch, capsys):
    def failing():
        checks.expect(False, "it failed", {"notices": ["Too old."]})

    monkeypatch.setattr(checks, "all_checks", lambda: {"first": failing, "second": failing})
    cli.main(["doctor"])
    assert [row[27:] for row in capsys.readouterr().out.splitlines()[2:4]] == [
        "it failed. Too old",
        "it failed",
    ]
