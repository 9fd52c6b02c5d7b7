import json
import shutil

import handmade
import pytest
from handmade import MIB, MS
from programs import TRACES, WORKLOADS, Sandbox, needs_shared

from proflens.cli import main
from proflens.model import rows
from proflens.model.modules import Module
from proflens.reporters import save_report

BEFORE = """
    def scale(n):
        data = bytearray(n)
        return len(data)

    def old_helper(n):
        return len(bytes(3 * n))

    def main():
        for _ in range(10):
            scale(2**20)
        old_helper(2**20)
        steady = bytearray(2**21)

    main()
"""
AFTER = """
    # A comment moves everything.
    def main():
        for _ in range(10):
            scale(2**20)
        steady = bytearray(2**21)
        table = [0] * 2**19  # a | b <i>

    def scale(n):
        data = bytearray(n * 8)
        return len(data)

    main()
"""


@pytest.fixture
def diff(capsys):
    def run(*arguments, status=0):
        assert main(["diff", *map(str, arguments)]) == status
        out, err = capsys.readouterr()
        if status == 2:
            assert not out and err.count("\n") == 1
            return err
        return json.loads(out) if "json" in arguments else out

    return run


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    paths = []
    for source in (BEFORE, AFTER):
        sandbox = Sandbox(tmp_path_factory.mktemp("checkout"))
        sandbox.run(source)
        paths.append(sandbox.folder / "program.proflens")
    return paths


def saved(path, *found, **process):
    path.parent.mkdir(exist_ok=True)
    save_report(handmade.built(*found, **{"wall_ns": 1000 * MS} | process), path)
    return path


def peak(mib, device="cpu"):
    return rows.Peak(process=0, device=device, bytes=mib * MIB)


def test_edited_added_and_removed_lines_are_named_and_their_callers_are_not(pair, diff):
    changes = diff(*pair, "--format", "json")["changes"]
    found = {
        row["name"].split("  #")[0]: (
            row["status"],
            *(n and round(n / MIB) for n in (row["before"], row["after"])),
        )
        for row in changes
        if (row["kind"], row["quantity"]) == ("line", "allocated")
    }
    assert found == {
        "data = bytearray(n * 8)": ("edited", 10, 80),
        "table = [0] * 2**19": ("added", None, 4),
        "return len(bytes(3 * n))": ("removed", 3, None),
    }
    calls = {r["name"]: r["status"] for r in changes if (r["kind"], r["quantity"]) == ("call", "allocated")}
    assert calls == {"scale": "changed", "main": "changed", "old_helper": "removed"}


def test_the_gate_fails_on_a_rise_alone(pair, diff):
    assert diff(*pair, "--fail-over", " Peak = 5 %, allocated=10%", status=1).startswith(
        "Failed: peak, allocated"
    )
    assert "better" in diff(*pair[::-1], "--fail-over", "peak=0%", "--fail-over", "allocated=0%")
    assert diff(*pair, "--fail-over", "peak=900%", "--format", "json")["totals"]["peak"]["gate"] == "passed"


def test_a_profile_equals_itself(pair, diff):
    report = diff(pair[0], pair[0], "--format", "json", "--fail-over", "time=0%,peak=0%")
    assert {total["verdict"] for total in report["totals"].values()} == {"same"}
    assert report["changes"] == []


def test_markdown_keeps_source_as_code(pair, diff):
    assert "`table = [0] * 2**19  # a \\| b <i>`" in diff(*pair, "--format", "markdown")


@pytest.mark.parametrize(
    "limits", ["", "peak", "peak=5", "peak=-5%", "peak=nan%", "speed=5%", "peak=5%,", "peak=5%,peak=6%"]
)
def test_a_malformed_gate_is_refused(pair, diff, limits):
    assert "--fail-over" in diff(*pair, "--fail-over", limits, status=2)


def test_a_gate_never_passes_on_missing_figures(tmp_path, diff):
    whole = saved(tmp_path / "whole.proflens", peak(100))
    cases = {
        "bare.proflens did not measure": saved(tmp_path / "bare.proflens"),
        "incomplete": saved(tmp_path / "killed.proflens", peak(1), complete=False),
        "exit status 3": saved(tmp_path / "crashed.proflens", peak(1), exit_status=3),
        "peak:cuda:0": saved(tmp_path / "gpu.proflens", peak(100), peak(5, "cuda:0")),
    }
    for cause, other in cases.items():
        assert cause in diff(whole, other, "--fail-over", "peak=5%", status=2)
        diff(whole, other)
    assert "step_time" in diff(whole, whole, "--fail-over", "step_time=5%", status=2)
    assert "nowhere" in diff(whole, tmp_path / "nowhere", status=2)


def test_a_gate_on_the_peak_covers_gpus(tmp_path, diff):
    sides = [saved(tmp_path / f"{n}.proflens", peak(100), peak(n, "cuda:0")) for n in (100, 110)]
    assert diff(*sides, "--fail-over", "peak=5%", "--format", "json", status=1)["failed"] == ["peak:cuda:0"]


def test_folders_of_repeats_decide_what_single_runs_cannot(tmp_path, diff):
    for side, ms in (("old", 1000), ("new", 1300)):
        for n in range(6):
            saved(tmp_path / side / f"{n}.proflens", wall_ns=(ms + 5 * n) * MS)
    single = diff(tmp_path / "old/0.proflens", tmp_path / "new/0.proflens", "--fail-over", "time=10%")
    assert "10%: cannot tell" in single
    text = diff(tmp_path / "old", tmp_path / "new", "--fail-over", "time=10%", status=1)
    assert "(6 runs)" in " ".join(text.split())  # where it wraps depends on the length of the path
    (tmp_path / "new/0.proflens").write_bytes((tmp_path / "new/0.proflens").read_bytes()[:3000])
    assert "0.proflens" in diff(tmp_path / "old", tmp_path / "new", status=2)


def test_a_machine_that_is_half_as_busy_makes_nothing_better(tmp_path, diff):
    def run(ms):
        time = {"time_ns": ms * MS, "self_ns": ms * MS}
        found = handmade.line(7, "smooth", 4, **time), handmade.call(1, None, "smooth", **time)
        return saved(tmp_path / f"{ms}.proflens", *found, wall_ns=ms * MS)

    report = diff(run(10_000), run(4500), "--format", "json")
    assert (report["totals"]["time"]["verdict"], report["changes"]) == ("cannot tell", [])


def test_a_slower_module_is_named_without_its_parents(tmp_path, diff):
    def model(ms):
        def module(path, own, whole):
            times = {"forward_self_ns": own * MS, "forward_ns": whole * MS}
            names = {"model": "Net", "path": path, "class_name": "Net"}
            return Module(process=0, calls=1, parameters=0, memory=handmade.ram(whole), **names, **times)

        return saved(
            tmp_path / f"{ms}.proflens", module("", 10, 20 + ms), module("a", 10, 10), module("b", ms, ms)
        )

    changes = diff(model(100), model(500), "--format", "json")["changes"]
    assert {(row["kind"], row["name"], row["quantity"]) for row in changes} == {
        ("module", "b", "forward"),
        ("module", "b", "allocated"),
    }


@needs_shared
def test_traces_differ_in_operators_and_ranks_make_one_run(tmp_path, diff):
    sides = [TRACES / f"resnet50_workers{n}_memory_noaddr.pt.trace.json.gz" for n in (0, 4)]
    report = diff(*sides, "--format", "json")
    assert report["totals"]["peak:cuda:0"]["verdict"] == "same"
    removed = {
        row["name"] for row in report["changes"] if (row["kind"], row["status"]) == ("operator", "removed")
    }
    assert "aten::permute" in removed  # the transforms moved into workers
    for rank in TRACES.glob("nccl128_rank*"):
        shutil.copy(rank, tmp_path)
    assert diff(tmp_path, tmp_path, "--format", "json")["runs"] == {"before": 1, "after": 1}


@needs_shared
@pytest.mark.long
def test_a_float64_round_trip_fails_the_gate_and_a_rerun_passes(sandbox, diff):
    for name, source in (("base", "before"), ("again", "before"), ("head", "after")):
        sandbox.proflens("run", "-q", "-o", f"{name}.proflens", WORKLOADS / f"change_{source}.py")
    base, again, head = (sandbox.folder / f"{name}.proflens" for name in ("base", "again", "head"))
    gate = ("--fail-over", "peak=5%,allocated=5%", "--format", "json")
    assert not [
        row for row in diff(base, again, *gate)["changes"] if row["quantity"] in ("allocated", "rise")
    ]
    report = diff(base, head, *gate, status=1)
    assert report["failed"] == ["peak", "allocated"]
    (row,) = [row for row in report["changes"] if (row["kind"], row["quantity"]) == ("line", "allocated")]
    assert "REGRESSION" in row["name"]
    assert row["after"] - row["before"] == pytest.approx(800 * MIB, rel=0.01)
