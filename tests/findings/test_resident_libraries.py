"""Real libraries and preloaded allocators, each against what the kernel tells the program itself."""

import ctypes.util
import json

import pytest
from programs import MIB, Sandbox, findings, line

import proflens

KERNEL = """
    import json, time

    def status():
        fields = dict(text.split(":") for text in open("/proc/self/status"))
        return {name: int(value.split()[0]) << 10 for name, value in fields.items() if "kB" in value}

    class rise:
        found, peak = {}, 0

        def __init__(self, name):
            self.name = name

        def __enter__(self):
            time.sleep(0.05)
            with open("/proc/self/clear_refs", "w") as file:
                file.write("5")  # the high-water mark starts afresh
            self.before = status()["RssAnon"]

        def __exit__(self, *exception):
            high = status()["VmHWM"] - status()["RssFile"]
            rise.found[self.name], rise.peak = high - self.before, max(rise.peak, high)
            time.sleep(0.05)
"""
LIBRARIES = """
    import duckdb, numpy as np, pandas as pd, polars as pl, pyarrow as pa

    notes, left = pd.DataFrame({"note": ["x" * 200] * 100}), pl.DataFrame({"k": np.arange(2000) % 2})
    database, decoy = duckdb.connect(), np.ones(2_000_000)
    notes.take([0]), left.join(left.head(1), on="k"), pa.repeat(1.5, 1), database.execute("select 1")
    with rise("notes.take(np"):
        strings = notes.take(np.arange(400_000) % 100)
    with rise("pa.repeat(2.5"):
        column = pa.repeat(2.5, 8_000_000)
    with rise("create table"):
        database.execute("create table numbers as select range as a, range * 3 as b from range(4000000)")
    with rise("pl.int_range"):
        numbers = pl.int_range(24_000_000, eager=True)
    print(json.dumps([rise.found, rise.peak]))
"""
PRELOADED = """
    import numpy as np

    with rise("np.ones"):
        array = np.ones(8_000_000)
    with rise("bytes(2000)"):
        pieces = [b"x" + bytes(2000) for _ in range(25_000)]
    with rise("np.zeros"):
        untouched = np.zeros(50_000_000)
    print(json.dumps([rise.found, rise.peak]))
"""


def checked(sandbox, source, env=None):
    """The report, once its rises and its peak have been found to be the kernel's."""
    path = sandbox.write("program.py", KERNEL + source)
    rises, peak = json.loads(sandbox.proflens("run", "-q", "program.py", env=env).stdout)
    report = sandbox.report("program.proflens")
    texts = path.read_text().splitlines()
    for name, truth in rises.items():
        number = texts.index(f'with rise("{name}"):') + 2
        ours = sum(row["resident"]["rise"] for row in report["lines"] if row["line"] == number)
        # On a busy machine a tick can be late, so this is twice what the benchmark asks.
        assert ours == pytest.approx(truth, rel=0.1, abs=16 * MIB), name
    resident = report["resident"]
    assert resident["peak"] == pytest.approx(peak, rel=0.02, abs=4 * MIB)
    assert sum(row["bytes"] for row in resident["holders"]) == resident["peak"]
    assert sum(row["bytes"] for row in resident["holders"] if not row["line"]) < 0.15 * peak
    return report


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    sandbox = Sandbox(tmp_path_factory.mktemp("libraries"))
    return sandbox, checked(sandbox, LIBRARIES)


def test_the_finding_names_the_line_and_the_function_in_a_private_allocator(libraries):
    _, report = libraries
    finding, top = findings(report, "peak")[0], report["resident"]["holders"][0]
    assert finding["line"] == top["line"] == line(report, "numbers = pl")["line"]
    assert top["kind"] == "untracked" and f"`{top['function']}`" in finding["message"]
    assert "allocators that proflens cannot see into" in finding["message"]


def test_no_saving_is_trivial_beside_the_real_peak(libraries):
    _, report = libraries
    assert all(saving["bytes"] >= 0.1 * report["resident"]["peak"] for saving in findings(report, "saving"))


def test_a_stretch_has_its_own_peak(libraries):
    sandbox, report = libraries
    half = f"0s:{report['resident']['at_ns'] / 2e9}s"
    early = json.loads(
        sandbox.proflens("report", "program.proflens", "--between", half, "--format=json").stdout
    )
    assert 0 < early["resident"]["peak"] < report["resident"]["peak"] - 100 * MIB
    assert sum(row["bytes"] for row in early["resident"]["holders"]) == early["resident"]["peak"]


def test_the_plot_stacks_the_curve_by_line(libraries):
    sandbox, report = libraries
    axes = proflens.load(sandbox.folder / "program.proflens").plot("memory").axes[0]
    assert f"program.py:{report['resident']['line']}" in [text.get_text() for text in axes.get_legend().texts]


@pytest.mark.parametrize("allocator", ["jemalloc", "mimalloc"])
def test_a_preloaded_allocator(sandbox, allocator):
    library = ctypes.util.find_library(allocator) or pytest.skip(f"{allocator} is not installed")
    report = checked(sandbox, PRELOADED, {"LD_PRELOAD": library})
    kinds = {row["line"]: row["kind"] for row in reversed(report["resident"]["holders"])}
    assert kinds[line(report, "array =")["line"]] == "blocks"
    assert kinds[line(report, "pieces =")["line"]] == "objects"
