"""Reports of recordings that have samples: work, states, and what runs inside libraries."""

import csv
import dataclasses
import io
import random
import re
from collections import Counter

import pytest
from handmade import FILE, MS, call, job, report, row_with, together
from handmade_samples import Seen, sampled
from msgspec import structs

from proflens import Profile
from proflens.analysis.source.imports import only_imports
from proflens.analysis.time.libraries import libraries_of
from proflens.findings import ranked
from proflens.model.rows import STATES
from proflens.reporters import FORMATS
from proflens.views import VIEWS
from proflens.wording import labels

GEMM = ("/site/torch/lib/libtorch_cpu.so", "void at::gemm<float, 4>(long, float*) [clone .cold]")


@pytest.fixture(autouse=True)
def eighty_columns(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")


def hot_lines(tables):
    return [finding for finding in ranked(tables) if finding.kind == "hot_line"]


def prose(tables, view="summary"):
    return " ".join(report(tables, view).split())


def section(tables, heading):
    return report(tables).partition(heading)[2].partition("\n\n")[0]


def training(**process):
    loop = [16, 13, "Trainer.train", "Trainer._loop"]
    step = [*loop, "Trainer.training_step"]
    forward = [*step, "Module._wrapped", "Module._call", "Net.forward", "Module._wrapped", "Module._call"]
    return sampled(
        Seen([1, "import numpy"], 300),
        Seen([*loop, "Adam.__init__", "import torch._dynamo"], 700),
        Seen([*step, "Tensor.backward", "backward", "_run_backward"], 500, "native", native=GEMM),
        Seen([*forward, "Linear.forward"], 200, "native", native=GEMM),
        Seen([*forward, "Gelu.forward"], 100, "native"),
        Seen([*loop, "hook.<locals>.wrapper", "Adam.step", "adam", "_single_adam"], 150),
        Seen([*loop, "Trainer.log"], 10, "io"),
        Seen([16, 12], 40),
        **process,
    )


def test_a_library_call_is_shown_where_its_time_divides():
    rows = section(training(), "Inside those lines").splitlines()[2:]
    assert [
        re.sub(r"^ *(\d+) ms +\S+%  (.*?)( +(\d+% )?(native|Python).*| +tool.py.*)?$", r"\1 \2", r)
        for r in rows
    ] == [
        "960 job.py:13  smooth(grid, range(10))",
        "960   Trainer.train",
        "800     Trainer.training_step",
        "500       Tensor.backward > _run_backward",
        "500         libtorch_cpu.so: at::gemm",
        "300       Net.forward",
        "200         Linear.forward",
        "200           libtorch_cpu.so: at::gemm",
        "100         Gelu.forward",
        "150     Adam.step > _single_adam",
    ]


def test_the_finding_names_the_innermost_function_that_has_most_of_the_work():
    (finding,) = hot_lines(training())
    assert (finding.line, finding.time_ns) == (13, 960 * MS)
    assert finding.message == (
        "job.py:13 takes 960 ms, 96.0% of the work, mostly running native code. "
        "Of that, 52% is in `_run_backward` (tool.py); 73% is in libtorch_cpu.so: at::gemm."
    )


def test_a_function_that_is_reached_by_several_paths_is_named():
    tables = sampled(*(Seen([16, "parse", name, "_scan"], 30) for name in "abc"), Seen([16, "parse"], 10))
    assert "90% is in `_scan`" in hot_lines(tables)[0].message


def test_the_finding_names_what_it_can_where_no_function_has_most():
    tables = sampled(Seen([5, "get", "_find"], 40), Seen([5, "put"], 30), Seen([5], 30))
    assert hot_lines(tables)[0].message.endswith("Of that, 40% is in `_find` (tool.py).")
    tables = sampled(
        Seen([5, "save"], 45), Seen([5, "save", "_text", "a"], 30), Seen([5, "save", "_text"], 25)
    )
    assert hot_lines(tables)[0].message.endswith(
        "55% is in `_text` (tool.py); 45% is in `save` (tool.py) itself."
    )


def test_imports_are_told_once_and_shares_are_of_the_work():
    text = prose(training())
    assert text.count("Imports took") == 1
    assert "Imports took another 1.00 s (50.0%), led by `import torch._dynamo` under job.py:13." in text
    assert row_with(report(training()), "job.py:13").startswith(
        "960 ms 96.0% 83% native, 16% Python job.py:13"
    )


def test_compiling_is_no_work():
    tables = sampled(Seen([12, "Module.__call__", "compile frame"], 900), Seen([12], 20), Seen([13], 80))
    assert [(found.line, found.time_ns) for found in hot_lines(tables)] == [(13, 80 * MS), (12, 20 * MS)]
    assert "`torch.compile` took another 900 ms (90.0% of the time)" in prose(tables)


def test_a_parked_thread_is_no_hot_line_anywhere():
    parked = [Seen([5, "Queue.get"], 1000, "lock", critical=False, thread=f"T{n}") for n in range(8)]
    tables = sampled(Seen([16, 12], 1000), *parked)
    assert [finding.line for finding in hot_lines(tables)] == [12]
    assert "padded" not in report(tables) and "Waiting" not in report(tables)
    assert report(tables, "lines").index("grid = np.ones") < report(tables, "lines").index("padded")


def test_a_parked_thread_is_no_work_of_its_rank():
    parked = Seen([5, "Queue.get"], 1000, "lock", critical=False, thread="T")
    text = report(
        together(sampled(Seen([12], 1000), parked, rank=0), sampled(Seen([12], 900), rank=1)), "ranks"
    )
    assert "job.py:12" in text and "job.py:5" not in text


def test_workers_come_before_a_parent_that_waits_for_them():
    main = sampled(Seen([16], 100), Seen([13, "Pool.map"], 900, "lock", critical=False))
    tables = together(main, *(sampled(Seen([7], 800), role="worker") for _ in range(2)))
    assert [(finding.line, finding.time_ns) for finding in hot_lines(tables)] == [
        (7, 1600 * MS),
        (16, 100 * MS),
    ]
    text = prose(tables)
    assert text.index("job.py:7") < text.index("job.py:16")
    assert "Waiting for the job's other threads or processes took another 900 ms" in text


def test_work_under_no_line_is_shown_and_counts():
    tables = sampled(Seen([16], 100), Seen(["Thread.run", "serve"], 900, thread="server"))
    assert row_with(report(tables), "no line").startswith("900 ms 90.0% Python")
    assert "Thread.run > serve" in report(tables)
    assert "10.0% of the work" in hot_lines(tables)[0].message


@pytest.mark.parametrize("critical", [True, False])
def test_a_wait_for_other_ranks_comes_off_once(critical):
    wait = call(99, None, "c10d::Work::wait", kind="native", file=FILE, line=13, time_ns=700 * MS)
    seen = Seen([13, "backward"], 700, "lock", critical), Seen([13, "backward"], 200, "native")
    tables = sampled(*seen, Seen([13, "forward"], 100), more=[wait], rank=0)
    assert hot_lines(tables)[0].time_ns == 300 * MS
    assert row_with(section(tables, "Inside those"), "  backward").startswith("200 ms 66.7% backward native")
    assert "Waiting for other ranks took another 700 ms, most of all in job.py:13." in prose(tables)


@pytest.mark.parametrize(
    ("state", "word"),
    [
        ("gc", "gc.freeze"),
        ("io", "batch"),
        ("sleep", "polling"),
        ("descheduled", "cores"),
        ("gpu", "gpu_time"),
    ],
)
def test_advice_fits_the_state(state, word):
    assert word in hot_lines(sampled(Seen([7], 70, state), Seen([7], 30)))[0].advice


def test_a_narrow_terminal_keeps_the_longest_state_and_one_table(monkeypatch):
    source = "\n".join([f"value = {'x' * 70}"] * 16)
    tables = sampled(Seen([7], 700, "descheduled"), Seen([7], 300), source=source)
    assert row_with(report(tables), "job.py:7").startswith("1.00 s 100% 70% no core job.py:7")
    assert "For 70% of the work, more threads were ready than there were free cores." in prose(tables)
    monkeypatch.setenv("COLUMNS", "140")
    assert "70% no core, 30% Python" in row_with(report(tables), "job.py:7")


def test_wrappers_take_no_room_from_the_functions_below_them():
    wrapped = [Seen([5, "allow.<locals>.wrapper", f"Series.{name}"], 60) for name in ("max", "min")]
    rows = section(sampled(*wrapped, Seen([7], 880)), "Inside those lines")
    assert "Series.max" in rows and "Series.min" in rows and "wrapper" not in rows


def test_threads_that_share_the_gil_are_told_so():
    turns = [
        Seen([7], ms, state, state != "gil", thread=f"T{n}")
        for n in range(3)
        for ms, state in ((100, "python"), (200, "gil"))
    ]
    tables = sampled(*turns, wall_ns=300 * MS)
    assert "Waiting for the GIL took another 600 ms, most of all in job.py:7." in prose(tables)
    assert "GIL" in hot_lines(tables)[0].advice


def test_the_header_has_the_cpu_time_and_nothing_of_the_tracer():
    tables = training(cpu_ns=3000 * MS, cores=4)
    assert "2.00 s in all, 3.00 s of CPU time (1.5 of 4 cores). Sampled 2,000 times." in prose(tables)
    for view in ("summary", "lines", "calls"):
        assert not re.search("Hits|Count|overhead|Measured|exact|~", report(tables, view))


@pytest.mark.parametrize("view", ["summary", "lines", "calls"])
def test_a_short_run_marks_its_rows_and_suggests_exact(view):
    text = prose(sampled(Seen([16, 12], 25), Seen([16, 13, 7], 5)), view)
    assert "~5.00 ms" in text and "~25" not in text
    assert "rests on fewer than 10 samples." in text and "`exact`" in text


def test_json_has_every_state_and_what_is_under_a_line():
    found = Profile(together(training(), training())).to_dict()
    lines = {row["line"]: row for row in found["lines"]}
    assert (lines[13]["hits"], lines[13]["samples"], lines[13]["work_ns"]) == (None, 3320, 1920 * MS)
    assert lines[13]["states"] == dict.fromkeys(STATES, 0) | {
        "python": 1700 * MS,
        "native": 1600 * MS,
        "io": 20 * MS,
    }
    assert lines[13]["library_functions"][0] == {
        "name": "_run_backward",
        "file": "/lib/tool.py",
        "line": 10,
        "time_ns": 1000 * MS,
        "self_ns": 1000 * MS,
    }
    assert lines[13]["native_functions"] == [{"library": GEMM[0], "function": GEMM[1], "time_ns": 1400 * MS}]
    assert (lines[16]["states"], lines[16]["library_functions"]) == (None, None)
    for row in found["calls"]:
        assert (row["count"], row["min_ns"]) == (None, None)
        assert sum((row["states"] or {}).values()) == row["self_ns"]


def test_states_add_up_where_only_one_process_had_a_sample():
    tables = job()
    lines = tuple(structs.replace(line, states={"gc": line.self_ns}) for line in tables.lines)
    found = Profile(together(tables, dataclasses.replace(tables, lines=lines))).to_dict()["lines"]
    assert next(row for row in found if row["line"] == 7)["states"]["gc"] == 1200 * MS


def test_csv_and_data_frames_have_a_column_for_each_state():
    rows = list(csv.DictReader(io.StringIO(report(training(), "lines", "csv"))))
    assert [row["states.io"] for row in rows] == ["0", "0", str(10 * MS), ""]
    frame = Profile(training()).to_pandas("lines")
    assert frame["states.native"].sum() == 800 * MS
    assert "states" not in rows[0] and "states" not in frame


@pytest.mark.parametrize("view", VIEWS)
def test_every_view_renders_in_every_format(view):
    assert all(report(training(), view, format).strip() for format in FORMATS)


def test_what_is_under_a_line_equals_a_plain_count_of_random_stacks():
    rng = random.Random(0)
    for _ in range(30):
        frames = [5, 7, 12, *"abcd", "range step"]
        processes = [
            [Seen(rng.choices(frames, k=rng.randint(1, 7)), rng.randint(1, 9)) for _ in range(20)]
            for _ in "ab"
        ]
        totals, own = Counter(), Counter()
        for seen in (seen for process in processes for seen in process):
            last = max((n for n, frame in enumerate(seen.frames) if isinstance(frame, int)), default=-1)
            place = (FILE, seen.frames[last]) if last >= 0 else None
            names = [name for name in seen.frames[last + 1 :] if name != "range step"]
            totals.update({(place, name): seen.ms * MS for name in names})
            own.update({(place, name): seen.ms * MS for name in names[-1:]})
        libraries = libraries_of(together(*(sampled(*process) for process in processes)))["main"]
        assert {
            (place, function.frame.name): function[1:]
            for place in {place for place, _ in totals}
            for function in libraries.inside(place).functions
        } == {key: (ns, own[key]) for key, ns in totals.items()}


@pytest.mark.parametrize(
    ("source", "imports"),
    [
        ("    import a.b as c  # why", True),
        ("from a import (  # noqa", True),
        ("from a import (b", True),
        ("from a import \\", True),
        ("plugin = importlib.import_module(name)", True),
        ("importlib.import_module('time').sleep(1)", False),
        ("import time; time.sleep(1)", False),
        ("print('import a')", False),
        ("# import a", False),
    ],
)
def test_an_import_is_known_by_its_syntax(source, imports):
    assert only_imports(source) == imports


@pytest.mark.parametrize(
    ("library", "symbol", "name"),
    [
        ("/a/_umath.cpython-311-x86_64-linux-gnu.so", "DOUBLE_add", "_umath.so: DOUBLE_add"),
        ("/a/libblas-0cf96a72.3.so", None, "libblas.3.so"),
        ("/a/b.so", "c10::T<a<b> > at::(anonymous namespace)::add(at::T const&) const", "b.so: at::add"),
    ],
)
def test_native_names_are_short(library, symbol, name):
    assert labels.native_name(library, [(symbol, 1)]) == name
