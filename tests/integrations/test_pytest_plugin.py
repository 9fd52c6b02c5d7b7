import re
import tomllib
from pathlib import Path
from xml.etree import ElementTree

import pytest
from programs import MIB, line

from proflens import ProflensError
from proflens.integrations import budgets
from proflens.integrations.pytest_recorder import file_name

TESTS = """
    import unittest
    import pytest

    MIB = 2**20
    pytestmark = pytest.mark.proflens(peak="20 MiB")

    @pytest.fixture
    def large():
        return bytearray(64 * MIB)

    def churn():
        for _ in range(10):
            bytearray(8 * MIB)

    def test_within(large):
        churn()

    def test_peak():
        first = bytearray(16 * MIB)
        second = bytearray(8 * MIB)

    @pytest.mark.proflens(allocated="50 MB")
    def test_allocated():
        churn()

    @pytest.mark.proflens(peak="1 GiB")
    @pytest.mark.parametrize("name", ["a/b", "a b"])
    def test_closest(name):
        bytearray(32 * MIB)

    def test_fails_by_itself():
        assert len(bytearray(32 * MIB)) == 0

    @pytest.mark.proflens(peak="lots")
    def test_bad_budget():
        pass

    class Old(unittest.TestCase):
        def test_unittest(self):
            bytearray(32 * MIB)
"""


@pytest.fixture
def run_pytest(sandbox):
    """Through the entry point that pyproject.toml declares, whether or not the project is installed."""
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    target = project["entry-points"]["pytest11"]["proflens"]
    sandbox.write("proflens-0.dist-info/METADATA", "Name: proflens\nVersion: 0\n")
    sandbox.write("proflens-0.dist-info/entry_points.txt", f"[pytest11]\nproflens = {target}\n")
    sandbox.write("proflens-0.dist-info/RECORD", "proflens/__init__.py,,\n")
    sandbox.write("pytest.ini", "[pytest]\naddopts = --strict-markers -p no:hypothesispytest -p no:memray\n")

    def run(*arguments, before=(), status=0):
        return sandbox.python(*before, "-m", "pytest", *arguments, status=status)

    return run


@pytest.mark.parametrize("flags", [["--proflens=out"], ["--proflens=out", "-n2"], ["-n1"]], ids=" ".join)
def test_budgets_and_profiles(sandbox, run_pytest, flags):
    if flags[-1].startswith("-n"):
        pytest.importorskip("xdist")
    sandbox.write("test_it.py", TESTS)
    printed = run_pytest("--junitxml=r.xml", *flags, status=1).stdout
    cases = ElementTree.parse(sandbox.folder / "r.xml").iter("testcase")
    failed = {case.get("name"): e.text for case in cases for e in case if e.tag in ("failure", "error")}
    assert "4 failed, 3 passed, 1 error" in printed
    assert re.match(r"RAM peak is 24\.0 MiB, 4\.0\d MiB over the budget of 20\.0 MiB\.", failed["test_peak"])
    assert "16.0 MiB  test_it.py:19  first = bytearray(16 * MIB)" in failed["test_peak"]
    assert failed["test_allocated"].startswith("RAM allocated is 80.0 MiB")
    assert "test_it.py:13" in failed["test_allocated"]
    assert "assert 33554432 == 0" in failed["test_fails_by_itself"]
    assert failed["test_bad_budget"].startswith("@pytest.mark.proflens: peak='lots' is not a size")
    assert failed["test_unittest"].startswith("RAM peak is 32.0 MiB")
    saved = list(sandbox.folder.glob("**/*.proflens"))
    assert len(saved) == (7 if "--proflens=out" in flags else 0)
    if saved:
        assert f"proflens: saved 7 profiles in {sandbox.folder / 'out'}" in printed
        report = sandbox.report("out/test_it.test_within.proflens")
        assert line(report, "bytearray(8 * MIB)")["hits"] == 10
        assert 8 * MIB <= report["memory"]["cpu"]["peak"] < 9 * MIB


def test_unused_it_imports_nothing_and_hooks_no_test(sandbox, run_pytest):
    sandbox.write(
        "test_it.py",
        """
        import sys

        def test_nothing(pytestconfig):
            loaded = {name for name in sys.modules if name.startswith(("proflens", "numpy"))}
            assert loaded == {"proflens", "proflens.integrations", "proflens.integrations.pytest_plugin"}
            manager = pytestconfig.pluginmanager
            hooks = manager.get_hookcallers(manager.get_plugin("proflens"))
            assert not [hook for hook in hooks if "runtest" in hook.name]
        """,
    )
    run_pytest()


def test_under_proflens_run_pytest_does_not_warn_and_budgets_hold(sandbox, run_pytest):
    sandbox.write("test_it.py", TESTS)
    flags = ["-Werror", "-k", "within or test_peak"]
    printed = run_pytest(*flags, before=["-m", "proflens", "run", "-q"], status=1).stdout
    assert "1 failed, 1 passed" in printed and "RAM peak is 24.0 MiB" in printed


def test_a_folder_that_goes_away_fails_no_test(sandbox, run_pytest):
    sandbox.write("test_it.py", "import os\ndef test_it():\n    os.rmdir('out')\n")
    assert "its folder does not exist" in run_pytest("--proflens=out").stdout


@pytest.mark.parametrize(
    ("folder", "cause"), [("test_it.py", "takes the folder"), ("pytest.ini/x", "cannot make")]
)
def test_a_bad_folder_is_a_usage_error(sandbox, run_pytest, folder, cause):
    (message,) = run_pytest(f"--proflens={folder}", status=4).stderr.strip().splitlines()
    assert cause in message


def test_sizes():
    sizes = {"200 MiB": 200 * MIB, "1.5gb": 1_500_000_000, " 3 kB ": 3000, "7 B": 7, 12: 12, 1e3: 1000}
    assert {given: budgets.parse((), {"peak": given})["peak"] for given in sizes} == sizes
    for bad in ("200", "-1 MB", "1 XB", -1, True, None, float("nan")):
        with pytest.raises(ProflensError, match="is not a size"):
            budgets.parse((), {"peak": bad})
    for positional, named in ((("1 MB",), {}), ((), {}), ((), {"time": 1})):
        with pytest.raises(ProflensError, match="peak"):
            budgets.parse(positional, named)


def test_every_test_gets_its_own_valid_file_name():
    assert file_name("tests/test_a.py::TestA::test_b[1-x]") == "tests.test_a.TestA.test_b[1-x].proflens"
    cases = ["a/b", "a b", "a_b", "a::b", "a.b", "../..", "\0", "é" * 300, "é" * 301]
    names = {file_name(f"t.py::test[{case}]") for case in cases} | {file_name(f"a{s}b.py::t") for s in "./"}
    assert len(names) == len(cases) + 2
    assert all(len(name.encode()) <= 255 and not {"/", "\0"} & set(name) for name in names)
