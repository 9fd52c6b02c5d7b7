import dataclasses
import io
import re

import pytest
from handmade import FILE, MIB, MS, built, call, job, line, ram, report, row_with, spread, together
from rich.cells import cell_len

from proflens.model import rows
from proflens.model.steps import Steps
from proflens.model.tables import Tables
from proflens.reporters import write_report
from proflens.views import VIEWS, findings
from proflens.wording import units


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    for name in ("COLUMNS", "NO_COLOR", "FORCE_COLOR", "TERM"):
        monkeypatch.delenv(name, raising=False)


def prose(tables, view="summary"):
    return " ".join(report(tables, view).split())


def test_it_opens_with_the_line_that_does_the_work_and_not_its_callers():
    hottest = report(job()).partition("Hottest lines")[2].partition("RAM peaks")[0]
    assert re.findall(r"([\d.]+%) .* (job.py:\d+) ", hottest) == [
        ("66.7%", "job.py:7"),
        ("22.2%", "job.py:5"),
        ("11.1%", "job.py:12"),
    ]
    assert "Imports took another 100 ms (10.0%)" in hottest


def test_the_peak_comes_with_its_line_and_largest_blocks():
    peak = report(job()).partition("RAM peaks at 1.00 GiB in job.py:7")[2]
    assert peak.index("576 MiB 56.2%") < peak.index("128 MiB 12.5%")


def test_time_and_memory_stand_beside_the_source_net_of_overhead():
    text = report(job(), "lines")
    assert row_with(text, "padded = ").startswith("5 1 200 ms 25.0% 128 MiB +128 MiB")
    assert row_with(text, "for weight").startswith("6 11 ~0 ns 700 ms 0.0%")


def test_an_overhead_estimate_above_the_time_gives_zero():
    tables = built(line(5, "f", 4, time_ns=10, overhead_ns=50), line(8, "f", 4, time_ns=90))
    assert row_with(report(tables, "lines"), "padded") == "5 1 0 ns 0 ns 0.0% padded = np.pad(grid, 1)"


def spin_and_sleep(overhead_ms, *more):
    """A spin of 600 ms with that estimate of overhead, and a sleep of 100 ms."""
    overhead = {"overhead_ns": overhead_ms * MS}
    return built(
        rows.Function(
            process=0, file=FILE, name="f", first_line=4, last_line=8, calls=1, time_ns=700 * MS, **overhead
        ),
        line(5, "f", 4, time_ns=600 * MS, self_ns=600 * MS, self_overhead_ns=overhead_ms * MS, **overhead),
        line(8, "f", 4, time_ns=100 * MS, self_ns=100 * MS),
        call(1, None, "f", time_ns=700 * MS, self_ns=0, **overhead),
        call(
            2,
            1,
            "spin",
            count=3,
            time_ns=600 * MS,
            self_ns=600 * MS,
            laps=spread(MS, MS, 598 * MS),
            **overhead,
        ),
        call(3, 1, "nap", time_ns=100 * MS, self_ns=100 * MS),
        *more,
        rank=0,
        wall_ns=700 * MS,
        **overhead,
    )


@pytest.mark.parametrize("view", ["summary", "lines", "calls"])
def test_a_time_with_much_overhead_is_marked_and_shown_as_measured(view):
    assert "~77.0 ms 600 ms" in prose(spin_and_sleep(523), view)
    assert "~ marks a time" in prose(spin_and_sleep(523), view)
    assert not re.search("~|Measured", report(spin_and_sleep(100), view))


def test_no_call_is_longer_than_its_total(monkeypatch):
    monkeypatch.setenv("COLUMNS", "120")
    row = row_with(report(spin_and_sleep(523), "calls"), "spin")
    assert row == "spin 3 ~77.0 ms 600 ms ~77.0 ms 43.5% 0 ns 77.0 ms 77.0 ms"


def test_too_high_an_estimate_takes_nothing_from_a_sleep_beside_it():
    tables = spin_and_sleep(900)
    assert "f 1 ~100 ms 700 ms" in prose(tables, "calls")
    assert "(~100 ms in 1 call, measured 700 ms)" in prose(tables, "lines")
    assert "Measured 0 ~100 ms 700 ms" in prose(tables, "ranks")


def test_the_header_says_which_times_include_the_overhead():
    steps = Steps(process=0, count=1, time_ns=700 * MS, split={"input": 0, "other": 700 * MS})
    assert "100 ms of overhead; the times of steps include it." in prose(spin_and_sleep(100, steps))


def test_a_run_that_is_mostly_imports_says_so():
    tables = built(line(1, "<module>", 1, time_ns=900 * MS), line(16, "<module>", 1, time_ns=100 * MS))
    assert "Imports took another 900 ms (90.0%)" in report(tables)


def test_an_import_inside_a_library_call_is_named():
    tables = built(
        line(12, "main", 11, time_ns=1000 * MS),
        call(1, None, "main", file=FILE, time_ns=1000 * MS),
        call(2, 1, "import plain", time_ns=600 * MS),
        call(3, 1, "Adam", library=True, time_ns=400 * MS),
        call(4, 3, "import lazy", time_ns=300 * MS),
    )
    assert "300 ms (30.0%), led by `import lazy` under job.py:12." in prose(tables)


def test_a_librarys_import_module_is_named_and_summed_over_ranks():
    def rank(number):
        return built(
            line(12, "main", 11, time_ns=1000 * MS),
            call(1, None, "main", file=FILE, time_ns=1000 * MS),
            call(2, 1, "Wrapper", library=True, time_ns=400 * MS),
            call(3, 2, "import_module", library=True, time_ns=300 * MS),
            call(4, 3, "import lazy", time_ns=300 * MS),
            rank=number,
        )

    assert "600 ms (30.0%), led by `import lazy`" in prose(together(rank(0), rank(1)))


@pytest.mark.parametrize(
    ("source", "told"),
    [
        ("from lazy import Net", "400 ms (40.0%), led by `from lazy import Net`."),
        ("kind = lazy.Trainer", "380 ms (38.0%), led by `import lazy.trainer` under job.py:1."),
    ],
)
def test_a_lazy_packages_import_is_told_once(source, told):
    tables = built(
        line(1, "<module>", 1, time_ns=400 * MS, source=source),
        line(16, "<module>", 1, time_ns=600 * MS),
        call(1, None, "<module>", file=FILE, time_ns=1000 * MS),
        call(2, 1, "LazyModule.__getattr__", library=True, time_ns=390 * MS),
        call(3, 2, "import lazy.trainer", time_ns=380 * MS),
    )
    assert told in prose(tables)


def test_compiling_is_named_and_is_no_hot_line():
    dynamo = {"library": True, "file": "/lib/torch/_dynamo/convert_frame.py"}
    tables = built(
        line(12, "main", 11, time_ns=850 * MS),
        line(13, "main", 11, time_ns=150 * MS),
        call(1, None, "main", file=FILE, time_ns=1000 * MS),
        call(2, 1, "OptimizedModule.__call__", library=True, time_ns=850 * MS),
        call(3, 2, "CatchErrorsWrapper.__call__", time_ns=840 * MS, **dynamo),
    )
    assert "`torch.compile` took another 840 ms (84.0% of the time)" in report(tables)
    assert [finding.line for finding in findings.ranked(tables) if finding.kind == "hot_line"] == [13]
    assert "CatchErrorsWrapper.__call__" in report(tables, "calls")


def test_a_long_import_is_cut_between_words():
    source = "from transformers import AutoModelForCausalLM, AutoTokenizer, Trainer"
    text = " ".join(report(built(line(1, "<module>", 1, time_ns=MS, source=source))).split())
    assert "`from transformers import ...`" in text


@pytest.mark.parametrize(("caller", "listed"), [("<module>", False), ("main", True)])
def test_an_idle_function_is_listed_only_if_it_was_chosen(caller, listed):
    tables = built(line(12, caller, 1, time_ns=1000 * MS), line(5, "smooth", 4, time_ns=1000))
    assert ("smooth  job.py:4" in report(tables)) == listed
    assert "smooth  job.py:4" in report(tables, "lines")


def test_a_large_shape_stands_out_from_the_temporaries_of_its_line():
    def block(mib, *shape):
        place = {"process": 0, "device": "cpu", "file": FILE, "line": 7}
        return rows.Block(bytes=mib * MIB, name="temporary", dtype="uint8", shape=shape, **place)

    peak = rows.Peak(process=0, device="cpu", bytes=1000 * MIB, file=FILE, line=7)
    text = report(built(peak, block(300, 300, MIB), block(300, 300, MIB), block(10, 10), block(20, 20)))
    assert row_with(text, "600 MiB").startswith("600 MiB 60.0% 2 temporary uint8 [300,1048576]")
    assert row_with(text, "30.0 MiB").startswith("30.0 MiB 3.0% 2 temporary job.py:7")


def test_what_imports_left_is_told_beside_the_peak_and_counted_once():
    peak = rows.Peak(process=0, device="cpu", bytes=1000 * MIB, file=FILE, line=7)
    block = rows.Block(process=0, device="cpu", bytes=100 * MIB, file=FILE, line=7)
    outer = line(1, "<module>", 1, memory=ram(600, 600))
    inner = line(1, "<module>", 1, memory=ram(500, 500), file="/project/helpers.py")
    assert "Imports left 600 MiB in use, as much as 60.0% of the peak." in report(
        built(peak, block, outer, inner)
    )
    assert "Imports left" not in report(job())


def test_a_negligible_peak_is_no_answer():
    sizes = {"cpu": 8, "cuda:0": 2**30}
    tables = built(*(rows.Peak(process=0, device=device, bytes=size) for device, size in sizes.items()))
    assert "peaks at 1.00 GiB" in report(tables) and "8 B" not in report(tables)
    assert [finding.device for finding in findings.ranked(tables)] == ["cuda:0"]


def test_a_recursive_line_has_its_share_of_the_function():
    function = rows.Function(
        process=0, file=FILE, name="f", first_line=4, last_line=8, calls=9, time_ns=10 * MS
    )
    text = report(built(function, line(5, "f", 4, time_ns=9 * MS), line(8, "f", 4, time_ns=8 * MS)), "lines")
    assert re.findall(r"[\d.]+%", text) == ["90.0%", "80.0%"]


def test_a_line_that_only_tops_off_the_peak_is_not_blamed():
    peak = rows.Peak(process=0, device="cpu", bytes=2**30, file=FILE, line=5)
    assert "adds at most 1.00 MiB" in report(built(peak, line(5, "f", 4, memory=ram(1))))
    assert "adds at most" not in report(job())


def test_waits_are_apart_from_running_time():
    text = report(built(line(5, "f", 4, source="await x", hits=3, time_ns=3 * MS, wait_ns=600 * MS)))
    assert row_with(text.partition("Longest waits")[2], "await x").startswith("600 ms 3")
    assert row_with(text, "1.00 ms") == "5 3 3.00 ms 1.00 ms 100% 600 ms await x"


def test_what_was_not_measured_has_no_column():
    assert "RAM" not in report(built(line(5, "f", 4, time_ns=MS)))
    text = report(built(line(5, "f", 4, memory=ram(50))))
    assert "50.0 MiB" in text and "Time" not in text and "Share" not in text


def test_a_gpu_has_its_own_columns_and_ends_the_report():
    stat = {"process": 0, "device": "cuda:1"}
    tables = built(
        line(5, "f", 4, time_ns=MS, memory={**ram(1), "cuda:1": ram(300)["cpu"]}),
        rows.AllocatorStat(name="reserved_bytes", current=MIB, peak=2**30, allocated=2**31, freed=0, **stat),
    )
    listing, _, allocator = report(tables).partition("Line ")[2].partition("Allocator of cuda:1")
    assert "300 MiB" in listing
    assert row_with(allocator, "reserved") == "GPU reserved memory 1.00 MiB 1.00 GiB 2.00 GiB 0 B"


def test_the_summary_of_thousands_of_lines_stays_short():
    def many(n):
        source = f"value_{n} = compute({n})"
        return line(
            n, f"f{n // 30}", n // 30 * 30, source=source, time_ns=10**10 // (n % 97 + n), memory=ram(1)
        )

    tables = built(*map(many, range(30, 1500)))
    assert len(report(tables).splitlines()) < 110
    assert "Other functions  (the first 6 of" in report(tables)
    assert len(re.findall(r"value_\d+", report(tables, "lines"))) == 1470


@pytest.mark.parametrize("view", ["summary", "lines", "calls"])
def test_an_incomplete_profile_names_its_last_line_and_notices_show(view):
    tables = dataclasses.replace(job(complete=False, last_file=FILE, last_line=5), notices=("Disk full.",))
    text = " ".join(report(tables, view).split())
    assert "incomplete" in text and "last seen in job.py:5: padded = np.pad(grid, 1)" in text
    assert "Disk full." in text


@pytest.mark.parametrize("format", ["text", "markdown", "csv"])
@pytest.mark.parametrize("view", ["summary", "lines", "calls"])
def test_a_view_without_data_says_how_to_record_it(view, format):
    assert "`proflens run" in " ".join(report(Tables(), view, format).split())


@pytest.mark.parametrize("width", [40, 80, 133])
@pytest.mark.parametrize("view", VIEWS)
def test_no_line_is_wider_than_the_terminal(monkeypatch, view, width):
    monkeypatch.setenv("COLUMNS", str(width))
    wide = "测量" * 60
    memory = {f"cuda:{n}": ram(999, -999)["cpu"] for n in range(8)}
    found = {"file": f"/{wide}.py", "time_ns": 10**14, "wait_ns": 10**9, "memory": memory}
    tables = built(
        line(1, wide, 1, source=wide, hits=10**12, **found), call(1, None, wide, **found), command=wide
    )
    assert max(map(cell_len, report(tables, view).splitlines())) <= width


def test_a_wide_terminal_gets_whole_lines_and_all_columns(monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    text = report(job(), "lines")
    assert "RAM peak" in text and row_with(text, "same_kind").startswith("7 10 600 ms")


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_only_a_terminal_gets_colour_and_no_color_turns_it_off(monkeypatch):
    def written():
        write_report(job(), stream := Terminal())
        return stream.getvalue()

    assert re.search(r"\x1b\[[\d;]+mfor\x1b", written())
    assert re.sub(r"\x1b\[[\d;]*m", "", written()).split() == report(job()).split()
    monkeypatch.setenv("NO_COLOR", "1")
    assert written() == report(job()) and "\x1b" not in written()


def test_source_is_split_only_where_python_splits_it():
    source = rows.Source(FILE, "def f():\r\n\x0c\r\n\t# a\u2028b\r\n\treturn 1\r\n")
    text = report(built(source, line(4, "f", 1, source=None, time_ns=MS)), "lines")
    assert row_with(text, "return") == "4 1 1.00 ms 1.00 ms 100% return 1"


def test_files_of_one_name_are_told_apart():
    text = report(built(*(line(5, "f", 4, file=f"/x/{folder}/util.py", time_ns=MS) for folder in "ab")))
    assert "a/util.py:5" in text and "b/util.py:5" in text


@pytest.mark.parametrize(
    ("write", "value", "text"),
    [
        (units.size, 2**30, "1.00 GiB"),
        (units.size, 2**30 - 1, "1.00 GiB"),
        (units.size, 1000 * MIB, "0.98 GiB"),
        (units.change, -576 * MIB, "-576 MiB"),
        (units.change, 12, "+12 B"),
        (units.duration, 999_600, "1.00 ms"),
        (units.duration, 9_996_000, "10.0 ms"),
        (units.duration, 7200 * 10**9, "2.00 h"),
        (units.count, 400_000, "400,000"),
        (units.count, 12_345_678, "12.3M"),
    ],
)
def test_units(write, value, text):
    assert write(value) == text
