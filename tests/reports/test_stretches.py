"""`--last` and `--between`."""

import json

import pytest
from kept_profiles import KEPT
from programs import MIB, MS, calls, line
from sampling import state_number, states

import proflens
from proflens import cli
from proflens.api.stretches import stretch_of
from proflens.exporters import EXPORTS
from proflens.model.stretch import Stretch
from proflens.views import VIEWS
from proflens.views.document import document

SECOND = 1000 * MS


@pytest.fixture
def two_phases(advance, tick, tmp_path):
    """A second of sleep in `start`, and then two of Python in `serve`."""

    def start():
        for _ in range(100):
            advance(10 * MS), tick(state_number("sleep"))  # starts

    def serve():
        with proflens.Range("requests"):
            for _ in range(200):
                advance(10 * MS), tick()  # serves

    with proflens.record() as run:
        start()
        serve()
    run.profile.save(tmp_path / "run.proflens")
    return tmp_path / "run.proflens"


def said(capsys, *arguments, status=0):
    assert cli.main(list(map(str, arguments))) == status
    out, err = capsys.readouterr()
    return err if status else out


def reported(capsys, path, *flags):
    return json.loads(said(capsys, "report", path, "--format=json", *flags))


def test_lines_and_calls_are_those_of_the_stretch(two_phases, capsys):
    report = reported(capsys, two_phases, "--between", "800ms:1.5s")
    assert states(line(report, "# starts")) == {"sleep": 200 * MS}
    assert (line(report, "# serves")["work_ns"], line(report, "# serves")["samples"]) == (500 * MS, 50)
    assert [calls(report, name)[0]["time_ns"] for name in ("start", "serve", "requests")] == [2e8, 5e8, 5e8]
    (process,) = report["processes"]
    assert (process["stretch_ns"], process["wall_ns"], process["samples"]) == ([8e8, 15e8], 7e8, 70)
    assert process["cpu_ns"] is process["peak_rss"] is calls(report, "requests")[0]["count"] is None
    last = reported(capsys, two_phases, "--last", "1")
    assert not calls(last, "start") and calls(last, "serve")[0]["time_ns"] == SECOND
    assert "Only the 1.00 s from 2.0 s to 3.0 s of the run" in said(capsys, "report", two_phases, "--last=1s")


def test_the_whole_run_as_a_stretch_has_the_run_s_figures(two_phases, capsys):
    def figures(report):
        names = ("line", "samples", "time_ns", "self_ns", "work_ns", "states")
        return [[row[name] for name in names] for row in report["lines"] if row["samples"]]

    whole = figures(reported(capsys, two_phases))
    assert whole and figures(reported(capsys, two_phases, "--last", "1h")) == whole


def test_stacks_are_those_at_the_stretch_s_end(two_phases, capsys):
    for edges, function, state in ((":0.5", "start", "sleep"), ("2:", "serve", "python")):
        (row,) = [
            r
            for r in reported(capsys, two_phases, "--between", edges)["stacks"]
            if r["thread"] == "MainThread"
        ]
        assert row["state"] == state and any(frame["function"].endswith(function) for frame in row["frames"])


def test_diff_compares_two_stretches_of_one_run(two_phases, capsys):
    for files in ([two_phases], [two_phases] * 2):
        changes = json.loads(
            said(capsys, "diff", *files, "--between", "0:1", "--last", "1s", "--format=json")
        )
        assert "# serves" in json.dumps(changes) and "# starts" in json.dumps(changes)
    assert "second profile" in said(capsys, "diff", two_phases, "--last", "1s", status=2)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--between 5s:6s", "starts at 5 s, after the end of the run, which has lasted 3 s"),
        ("--between 2s:1s", "does not end after it starts"),
        ("--between 2s", "is not two times"),
        ("--last 0", "no time at all"),
        ("--last 3x", "is not a time"),
        ("--last=-3s", "is not a time"),
        ("--last 1s --between 0:1", "only one"),
    ],
)
def test_bad_stretches(two_phases, capsys, flags, cause):
    (message,) = said(capsys, "report", two_phases, *flags.split(), status=2).splitlines()
    assert cause in message


def test_an_old_run_says_its_resolution_and_its_log_stays_small(advance, tick):
    sizes = []
    for hours in (1, 8):
        with proflens.record() as run:
            for _ in range(hours * 360):
                advance(10 * SECOND), tick()
        sizes.append(len(run.profile._tables.samples[0].stack))
    assert sizes[1] <= 1.1 * sizes[0]
    early = stretch_of(run.profile._tables, Stretch(60 * SECOND, 90 * SECOND))
    start, end = early.processes[0].stretch_ns
    assert start <= 75 * SECOND <= end and end - start > 30 * SECOND
    assert early.notices[0].startswith("The resolution here is")


def test_a_timeline_keeps_exact_counts(advance):
    def step():
        advance(100 * MS)

    with proflens.record("calls", timeline=True) as run:
        for _ in range(10):
            step()
    report = document(stretch_of(run.profile._tables, Stretch(250 * MS, 550 * MS)))
    assert [r["time_ns"] for r in calls(report, "step")] == [50 * MS, 100 * MS, 100 * MS, 50 * MS]


def test_the_peak_is_that_of_the_stretch(sandbox, capsys):
    source = """
        import time
        early = b"x" * 2**27; time.sleep(0.1); del early
        time.sleep(1)
        late = b"x" * 2**25  # late
        time.sleep(0.2)
    """
    whole = sandbox.run(source)
    edges = f"{(whole['memory']['cpu']['at_ns'] + line(whole, 'early')['time_ns']) / 1e9 + 0.3}:"
    report = reported(capsys, sandbox.folder / "program.proflens", "--between", edges)
    assert report["memory"]["cpu"]["peak"] == pytest.approx(32 * MIB, abs=3 * MIB)
    assert report["resident"]["peak"] == pytest.approx(whole["resident"]["peak"] - 96 * MIB, abs=6 * MIB)
    assert report["resident"]["line"] == line(whole, "# late")["line"]
    assert all(row["memory"] == {} for row in report["lines"]) and "memory by line" in " ".join(
        report["notices"]
    )


@pytest.mark.parametrize("path", KEPT, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_every_view_and_export_shows_a_stretch_or_says_why_not(path, tmp_path, capsys):
    half = f"{max(p['wall_ns'] or 0 for p in proflens.load(path).to_dict()['processes']) // 2000 + 1}us"
    commands = [["report", "--view", view] for view in VIEWS] + [["report", "--format", "json"]]
    commands += [["report", "--format", "html"], *(["export", "--to", name] for name in EXPORTS)]
    for command in commands:
        if cli.main([*command, "--last", half, "-o", str(tmp_path / "out"), str(path)]):
            (message,) = capsys.readouterr().err.splitlines()
            if "no stretch" in message:
                return
            assert command[0] == "export", message
    assert cli.main(["report", "--last", half, "-o", str(tmp_path / "cut.proflens"), str(path)]) == 0
    assert proflens.load(tmp_path / "cut.proflens").to_dict()["processes"][0]["stretch_ns"]


def test_report_also_writes_a_page(two_phases, tmp_path, capsys):
    assert "Profile of" in said(capsys, "report", two_phases, "--html", tmp_path / "page.html")
    assert (tmp_path / "page.html").read_text().startswith("<!doctype html>")
    assert "would replace" in said(capsys, "report", two_phases, "--html", two_phases, status=2)
