"""The ways to ask for a page, and what it holds."""

import base64
import gzip
import json
import re
from collections import Counter

import pytest
from handmade import MS, built, call, job, report
from tracing import annotation, load, span, text_of

import proflens


def data_in(text):
    return json.loads(gzip.decompress(base64.b64decode(re.search('application/gzip">([^<]*)', text)[1])))


def test_every_way_gives_the_same_ascii_page(sandbox):
    profile = proflens.Profile(job(command="café.py"))
    profile.save(sandbox.folder / "job.proflens")
    profile.save(sandbox.folder / "saved.HTML")
    printed = sandbox.proflens("report", "job.proflens", "--format=html", env={"PYTHONIOENCODING": "ascii"})
    assert printed.stdout == (sandbox.folder / "saved.HTML").read_text("ascii")
    assert data_in(printed.stdout)["title"] == "Profile of café.py"
    assert "=== uplot" in data_in(printed.stdout)["licenses"]


def test_a_switch_saves_a_page(sandbox):
    sandbox.write("program.py", "import proflens\n@proflens.profile\ndef work():\n    pass\nwork()\n")
    sandbox.python("program.py", env={"PROFLENS": "time", "PROFLENS_SAVE_FILE": "out.html"})
    (file,) = data_in((sandbox.folder / "out.html").read_text())["lines"]["files"]
    assert [line["number"] for line in file["lines"]] == [4]


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("absent/page.html", "its folder does not exist"),
        ("program.py", "the program reads or runs that file"),
        ("./program.proflens", "would replace the profile"),
    ],
)
def test_a_bad_path_is_refused_before_the_program_runs(sandbox, path, cause):
    program = sandbox.write("program.py", "print('ran')")
    result = sandbox.proflens("run", "--html", path, "program.py", status=2)
    assert cause in result.stderr and result.stderr.count("\n") == 1
    assert not result.stdout and program.read_text() == "print('ran')"


def test_a_page_that_cannot_be_written_costs_neither_the_profile_nor_the_status(sandbox):
    sandbox.write("program.py", "raise SystemExit(3)")
    result = sandbox.proflens("run", "-q", "--html", "/dev/full", "program.py", status=3)
    assert result.stderr == "proflens: cannot write /dev/full: no space left on device\n"
    assert sandbox.report("program.proflens")["processes"][0]["exit_status"] == 3


def test_a_failed_write_leaves_the_old_page_whole(sandbox):
    proflens.Profile(job()).save(sandbox.folder / "job.proflens")
    old = sandbox.write("page.html", "old")
    limited = "import resource, sys, proflens.cli; resource.setrlimit(resource.RLIMIT_FSIZE, (10**5,) * 2)"
    arguments = ("report", "job.proflens", "-o", "page.html")
    result = sandbox.python("-Bc", f"{limited}; sys.exit(proflens.cli.main())", *arguments, status=2)
    assert "cannot write page.html: file too large" in result.stderr
    assert old.read_text() == "old"


def test_a_huge_call_tree_keeps_its_heaviest_frames_and_counts_the_rest():
    wide = [call(n, None, f"f{n}", time_ns=n, self_ns=n) for n in range(7000)]
    deep = [call(7000 + n, 7000 + n - 1 if n else None, "deep", time_ns=MS, self_ns=0) for n in range(1500)]
    forest = data_in(report(built(*wide, *deep), format="html"))["calls"]["flames"]["folded"]
    names = Counter(frame["name"] for frame in forest["threads"][0]["frames"])
    assert (names["deep"], names["f6999"], names["f0"]) == (200, 1, 0)
    assert names.total() + forest["leftOut"] == 8500


def test_a_traces_flame_graph_sums_operators_by_their_callers(tmp_path):
    events = [annotation("ProfilerStep#1", 0, 100), annotation("ProfilerStep#2", 100, 100)]
    events += [span("aten::linear", 10, 30), span("aten::mm", 15, 20), span("aten::mm", 50, 5)]
    events += [span("aten::linear", 110, 40), span("aten::mm", 115, 10)]
    text = report(load(tmp_path, text_of(events))._tables, format="html")
    (thread,) = data_in(text)["calls"]["flames"]["folded"]["threads"]
    assert [
        [f[key] for key in ("parent", "name", "count", "timeNs", "selfNs")] for f in thread["frames"]
    ] == [
        [None, "ProfilerStep", 2, 200_000, 125_000],
        [0, "aten::linear", 2, 70_000, 40_000],
        [1, "aten::mm", 2, 30_000, 30_000],
        [0, "aten::mm", 1, 5_000, 5_000],
    ]
