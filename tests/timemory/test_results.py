"""Labels, settings, `get()` and the output files."""

import json
import re
import time

import pytest

from proflens.compat.timemory import component, region
from proflens.compat.timemory.util import auto_timer, marker, rss_usage, timer

pytestmark = pytest.mark.filterwarnings("error")
WALL = ["wall_clock"]


def nested():
    with marker(WALL, key="outer"):
        for _ in range(3):
            with marker(WALL, key="inner"):
                time.sleep(0.002)


def test_labels(outline):
    @marker(WALL, key="key", add_args=True)
    def decorated(n, by=2):
        with marker(WALL, key="blank", add_args=True), marker(WALL, key="k", mode="full"):
            pass

    decorated(5)
    labels = [label for label, _, _ in outline()]
    assert labels[:2] == ["decorated(n=5, by=2)/key", "blank(n=5, by=2)"]
    assert labels[2] == f"decorated@test_results.py:{decorated.__wrapped__.__code__.co_firstlineno + 2}/k"


def test_both_shapes_hold_the_same_figures(timemory):
    with marker(["sys_clock"], key="first"):
        nested()
    data = json.loads(json.dumps(timemory.get()))["timemory"]
    assert list(data) == ["wall_clock", "sys_clock", "ranks"]
    assert [rank["value0"]["type"] for rank in data["ranks"]] == ["wall", "sys"]
    outer, inner = data["wall_clock"]["ranks"][0]["graph"]
    assert data["ranks"][0]["value0"]["graph"] == [outer, inner]
    assert (outer["prefix"], inner["prefix"]) == (">>> outer", ">>> |_inner")
    assert inner["rolling_hash"] == (outer["hash"] + inner["hash"]) % 2**64
    stats = inner["stats"]
    assert (
        stats["sum"] == inner["entry"]["accum"] / 1e9
        and 0.002 <= stats["min"] <= stats["mean"] <= stats["max"]
    )
    assert stats["stddev"] ** 2 == pytest.approx((stats["sqr"] - stats["sum"] ** 2 / 3) / 2, abs=1e-12)

    [[root]] = timemory.get(hierarchy=True, components=WALL)["timemory"]["wall_clock"]["graph"]
    [branch] = root["children"]
    assert branch["children"][0]["node"]["prefix"] == "inner"
    assert branch["node"]["exclusive"]["entry"]["accum"] == outer["entry"]["accum"] - inner["entry"]["accum"]


def test_clear_by_component(timemory):
    with auto_timer("all"):
        pass
    assert timemory.size() == dict.fromkeys(["wall_clock", "cpu_clock", "cpu_util", "peak_rss"], 1)
    timemory.clear(["cpu_util", "wall_clock"])
    nested()
    assert timemory.size() == {"wall_clock": 2, "cpu_clock": 1, "peak_rss": 1}


def test_timers_print_at_every_exit(capsys):
    with timer("t"), rss_usage("r"):
        time.sleep(0.01)
    usage, timing = capsys.readouterr().out.splitlines()
    assert re.fullmatch(r">>> r : \S+ MB peak_rss, \S+ MB page_rss, .*prio_cxt_swch", usage)
    assert float(re.fullmatch(r">>> t : (\S+) sec wall, \S+ sec cpu, \S+ % cpu_util, .*", timing)[1]) >= 0.01


def test_regions_and_standalone_components(outline):
    clock = component.WallClock("alone")
    number = region.begin("a")
    region.push("b"), region.pop("b"), region.end(number)
    clock.start(), time.sleep(0.01), clock.stop()
    clock.push(), clock.start(), clock.stop(), clock.pop()
    assert outline() == [("a", 0, 1), ("b", 1, 1), ("alone", 0, 1)]
    assert clock.laps() == 2 and clock.get() >= 0.01


def test_the_table_follows_units_and_columns(timemory, graph, monkeypatch, tmp_path):
    nested()
    for name, value in {"TIMING_UNITS": "ms", "PRECISION": "1", "PRINT_STATS": "no"}.items():
        monkeypatch.setenv(f"TIMEMORY_{name}", value)
    timemory.settings.parse()
    timemory.report("table.txt")
    rows = [
        re.split(r" +\| +", line[2:-2].strip()) for line in (tmp_path / "table.txt").read_text().splitlines()
    ]
    assert rows[3] == ["LABEL", "COUNT", "DEPTH", "METRIC", "UNITS", "SUM", "MEAN", "% SELF"]
    total = graph()[1]["entry"]["accum"] / 1e6
    assert rows[6] == [">>> |_inner", "3", "1", "wall", "msec", f"{total:.1f}", f"{total / 3:.1f}", "100.0"]


def test_output_is_written_once_at_exit(sandbox):
    source = """
        import proflens.compat.timemory as timemory

        with timemory.marker(["wall_clock", "cpu_util"], key="<a>"):
            timemory.region.push("forgotten")
    """
    settings = {"TIMEMORY_DART_OUTPUT": "ON", "TIMEMORY_DART_LABEL": "0", "TIMEMORY_OUTPUT_PREFIX": "x-"}
    result = sandbox.python(sandbox.write("my_job.py", source), env=settings)
    folder = sandbox.folder / "timemory-my-job-output"
    names = [
        f"x-{label}{suffix}" for label in ("wall", "cpu_util") for suffix in (".txt", ".json", ".tree.json")
    ]
    assert {path.name for path in folder.iterdir()} == {*names, "x-metadata.json"}
    assert (
        json.loads((folder / "x-wall.json").read_text())["timemory"]["wall_clock"]["ranks"][0]["graph_size"]
        == 2
    )
    assert result.stdout.count("[wall]|0> Outputting 'timemory-my-job-output/x-wall.txt'...") == 1
    measurements = re.findall(r'<DartMeasurement type="numeric/double" name="(.*)">[\d.e+-]+<', result.stdout)
    assert measurements == ["WALL//&lt;a&gt;//sec", "CPU_UTIL//&lt;a&gt;"]
    assert "'forgotten' was still open" in result.stderr


def test_a_folder_that_cannot_be_made_loses_nothing(timemory, tmp_path, capsys):
    (tmp_path / "taken").touch()
    timemory.settings.output_path, timemory.settings.cout_output = "taken", False
    nested()
    timemory.finalize(), timemory.finalize()
    printed = capsys.readouterr()
    assert printed.out.count("|_inner") == 1 and "cannot write taken/wall.txt" in printed.err
    assert timemory.size() == {"wall_clock": 2}


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda t: t.marker(["papi_vector", "wall_clock"])(int)(), "unknown component 'papi_vector'"),
        (lambda t: t.profile(colour=1), "option colour of profile"),
        (lambda t: t.trace(["peak_rss"])(int)(), "peak_rss on single lines"),
        (lambda t: setattr(t.settings, "throttle_count", 5), "setting throttle_count"),
        (lambda t: setattr(t.settings, "flat_profil", True), "setting flat_profil is"),
        (lambda t: setattr(t.settings, "precision", "many"), "takes a whole number"),
        (lambda t: setattr(t.profiler.config, "include_args", True), "config.include_args"),
        (lambda t: t.region.pop("never pushed"), "no such open region"),
        (lambda t: t.profile().stop(), "found nothing open"),
    ],
)
def test_what_has_no_effect_warns_once_at_the_users_line(timemory, action, message):
    with pytest.warns(UserWarning, match=message) as caught:
        action(timemory), action(timemory)
    assert [warning.filename for warning in caught] == [__file__]
