"""Records the body of each test that has a budget, or of every test with `--proflens`.

The marker may be on a class or in `pytestmark`, but a fixture cannot add it. A test's own failure is kept,
and a malformed budget is an error of that test alone.
"""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Generator
from typing import TYPE_CHECKING

import pytest

from proflens.api.recording import Recording, record
from proflens.base.errors import ProflensError
from proflens.base.files import check_writable
from proflens.integrations import budgets

if TYPE_CHECKING:
    from proflens.model.tables import Tables

# User properties, which xdist brings from its workers and which JUnit XML lists.
_SAVED, _NOT_SAVED = "proflens_profile", "proflens_error"
_NAME_BYTES = 200  # file systems take 255
_BUDGET = pytest.StashKey[dict[str, int]]()


class RecordingPlugin:
    def __init__(self, config: pytest.Config) -> None:
        given = config.getoption("proflens")
        self._folder = None if given is None else _prepared(given, config.invocation_params.dir)
        self._saved: set[object] = set()
        self._errors: list[object] = []

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        """The closest marker wins, for each quantity."""
        budget: dict[str, int] = {}
        try:
            for marker in item.iter_markers("proflens"):
                budget = budgets.parse(marker.args, marker.kwargs) | budget
        except ProflensError as error:
            raise pytest.fail.Exception(f"@pytest.mark.proflens: {error}", pytrace=False) from None
        item.stash[_BUDGET] = budget

    @pytest.hookimpl(wrapper=True, trylast=True)  # innermost, so that other plugins are not recorded
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, object, object]:
        budget = item.stash.get(_BUDGET, {})
        if not budget and self._folder is None:
            return (yield)
        recording = record("exact").start()  # a budget must not depend on where samples fall
        try:
            result = yield
        finally:
            recording.__exit__()
            tables = self._keep(item, recording)
        if excess := budgets.excess(tables, budget):
            pytest.fail(excess, pytrace=False)
        return result

    def _keep(self, item: pytest.Item, recording: Recording) -> Tables:
        from proflens.analysis.renaming import with_command
        from proflens.storage.profile_file import write_profile

        tables = with_command(recording.profile._tables, item.nodeid)
        if self._folder is not None:
            path = os.path.join(self._folder, file_name(item.nodeid))
            try:
                write_profile(tables, path)
                item.user_properties.append((_SAVED, path))
            except ProflensError as error:  # which is no fault of the test's
                item.user_properties.append((_NOT_SAVED, str(error)))
        return tables

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when == "call":
            self._saved.update(value for key, value in report.user_properties if key == _SAVED)
            self._errors += (value for key, value in report.user_properties if key == _NOT_SAVED)

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if count := len(self._saved):
            terminalreporter.write_line(
                f"proflens: saved {count} profile{'s' * (count > 1)} in {self._folder}"
            )
        if self._errors:
            others = f" (and {len(self._errors) - 1} more)" * (len(self._errors) > 1)
            terminalreporter.write_line(f"proflens: {self._errors[0]}{others}", yellow=True)


def _prepared(given: str, start: os.PathLike[str]) -> str:
    if not given or (given.partition("::")[0].endswith(".py") and not os.path.isdir(given)):
        raise pytest.UsageError(f"--proflens takes the folder for the profiles, not {given!r}")
    folder = os.path.normpath(os.path.join(start, os.path.expanduser(given)))
    try:
        os.makedirs(folder, exist_ok=True)
        check_writable(os.path.join(folder, "*.proflens"))
    except OSError as error:
        raise pytest.UsageError(f"--proflens: cannot make the folder {given}: {error.strerror}") from None
    except ProflensError as error:
        raise pytest.UsageError(f"--proflens: {error}") from None
    return folder


def file_name(test_id: str) -> str:
    """The same in every run, for `proflens diff`. A digest tells apart the ids that had to be altered."""
    path, _, test = test_id.partition("::")
    module = path.removesuffix(".py")
    dotted = f"{module.replace('/', '.')}.{test.replace('::', '.')}"
    name = re.sub(r"[^\w.\[\]=+,-]+", "_", dotted).lstrip(".-")
    name = name.encode()[:_NAME_BYTES].decode(errors="ignore")
    if name != dotted or "." in module or "::" in test.partition("[")[2]:
        name += "-" + hashlib.blake2b(ascii(test_id).encode(), digest_size=4).hexdigest()
    return f"{name}.proflens"
