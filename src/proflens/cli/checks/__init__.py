"""The live tests of `proflens doctor`: one for each thing that proflens assumes of other software.

A test is a function under `@check` in one of the modules here. It returns what it found, or raises.

It raises `Absent` where there is nothing to try, and states each fault with `expect`. A new one needs a case
that breaks it, in tests/engine/test_doctor.py or, for torch, tests/modules/test_unknown_torch.py.
"""

import importlib
from collections.abc import Callable
from typing import Any

from proflens.api.recording import record
from proflens.base.measures import FREE_THREADED, WITHOUT_GIL

Check = Callable[[], str]
Report = dict[str, Any]

SIZE = 8 << 20  # of what the tests allocate

_GROUPS = ("sampler", "interpreter", "process", "pytorch", "gpu", "libraries")
_checks: dict[str, Check] = {}


class Absent(Exception):
    """There is nothing to test on this machine; the message says why."""


class Broken(Exception):
    """The notices of the test's recording often name the cause."""

    def __init__(self, fault: str, notices: list[str]) -> None:
        super().__init__(fault)
        self.notices = notices


def check(subject: str) -> Callable[[Check], Check]:
    return lambda test: _checks.setdefault(subject, test)


def all_checks() -> dict[str, Check]:
    """By subject, in the order in which they are shown."""
    modules = [importlib.import_module(f"{__name__}.{group}").__name__ for group in _GROUPS]
    return dict(sorted(_checks.items(), key=lambda item: modules.index(item[1].__module__)))


def require_gil() -> None:
    if FREE_THREADED:
        raise Absent(
            "free-threaded Python is only sampled: tracing, small objects, variables, and the modules, "
            "operators, steps and GPUs of torch need a Python with a GIL"
        )


def report_of(work: Callable[[], object], *measures: str, wrap: str = "") -> Report:
    """Of one call, whose lines are measured."""
    if not WITHOUT_GIL.issuperset(measures):
        require_gil()
    with record(*measures, include=[work], wrap=wrap) as run:
        work()
    return run.profile.to_dict()


def expect(condition: object, fault: str, report: Report | None = None) -> None:
    if not condition:
        raise Broken(fault, report["notices"] if report else [])


def expect_rise(allocate: Callable[[], object], device: str = "cpu", *, is_large: bool = False) -> Report:
    """`allocate` takes `SIZE` bytes. `is_large` says that it is one block, which needs no tracing."""
    allocate()  # whatever the first use loads is not under test
    measure = "samples" if FREE_THREADED and is_large else "memory" if device == "cpu" else "gpu_memory"
    report = report_of(allocate, measure)
    seen = max((row["memory"].get(device, {}).get("rise", 0) for row in report["lines"]), default=0)
    expect(0.95 < seen / SIZE < 1.1, f"{SIZE:,} bytes were allocated, but {seen:,} were seen", report)
    return report


def call_names(report: Report, kind: str) -> set[str]:
    return {row["name"] for row in report["calls"] if row["kind"] == kind}


def import_torch() -> Any:
    try:
        return importlib.import_module("torch")
    except ModuleNotFoundError as error:
        raise (Absent("torch is not installed") if error.name == "torch" else error) from None
