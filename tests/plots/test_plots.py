import html
import sys

import handmade
import pytest
import tracing
from handmade import MS, built, call
from sampled_job import sampled

import proflens
from proflens.cli import main
from proflens.model.activity import Operator
from proflens.model.modules import Module
from proflens.reporters.plots import PLOTS

pytest.importorskip("matplotlib")

ODD = r"$\x{a$ <b>"


def plot(tables, view):
    return proflens.Profile(tables).plot(view)


def rows_of(axes):
    return [label.get_text() for label in axes.get_yticklabels()]


def widths(axes):
    return [[bar.get_width() for bar in bars] for bars in axes.containers]


def module(path, forward, backward, **fields):
    times = {"forward_ns": forward * MS, "backward_ns": backward * MS}
    return Module(
        process=0, model="Net", path=path, class_name="Linear", calls=1, parameters=1, **times, **fields
    )


def ranks(count):
    def rank(n):
        return built(rank=n, wall_ns=100 * MS, waiting_ns=(10 if n == 1 else 70) * MS, peak_rss=2**30)

    return handmade.together(*map(rank, range(count)))


def test_lines_show_work_and_rises():
    time, memory = plot(handmade.job(), "lines").axes
    assert rows_of(time)[0].startswith("job.py:7   grid = (grid + padded")
    assert (time.get_xlabel(), widths(time)[0][:4]) == (
        "Work (ms)",
        [600, 200, 100, 0],
    )  # an import is no work
    assert time.texts[0].get_text() == "600 ms, 66.7%"
    assert widths(memory)[0][:2] == [576, 128]


def test_a_sampled_run_has_its_lines_and_no_parked_thread():
    time, memory = plot(sampled(), "lines").axes
    assert (widths(time)[0][:3], widths(memory)[0][:2]) == ([598, 200, 100], [576, 128])
    (axes,) = plot(sampled(), "calls").axes
    assert widths(axes) == [[1000], [100], [900], [800], [200]]


def test_calls_are_as_wide_as_their_time():
    (axes,) = plot(handmade.job(), "calls").axes
    assert widths(axes) == [[900], [800]]
    assert [text.get_text() for text in axes.texts] == ["main  900 ms", "smooth  800 ms"]


def test_modules_stack_forward_and_backward_and_mark_the_selected():
    model = built(module("", 30, 60), module("body", 20, 50), module("head", 10, 10))
    (axes,) = proflens.Profile(model).css("#head").plot("modules").axes
    assert rows_of(axes) == ["Net", "  body: Linear", "  * head: Linear"]
    assert widths(axes) == [[30, 20, 10], [60, 50, 10]]
    assert [label.get_fontweight() for label in axes.get_yticklabels()] == ["normal", "normal", "bold"]


def test_operators_tell_the_host_from_the_gpu(tmp_path):
    events = [tracing.span("aten::mm", 0, 11), *tracing.launch("gemm", 2, 20, 30, 1)]
    (axes,) = tracing.load(tmp_path, events).plot("operators").axes
    assert rows_of(axes) == ["gemm", "aten::mm", "cudaLaunchKernel"]
    assert widths(axes) == [[0, 10, 1], [30, 0, 0]]


def test_ranks_name_the_one_that_others_wait_for():
    time, _ = plot(ranks(3), "ranks").axes
    assert [[bar.get_height() for bar in bars] for bars in time.containers] == [[30, 90, 30], [70, 10, 70]]
    many = plot(ranks(1000), "ranks")
    assert "1,000 ranks: rank 1 works longest (90.0 ms" in many.texts[0].get_text()
    assert len(many.axes[0].patches) == 2
    assert many.axes[0].lines[0].get_xydata().tolist() == [[1, 90]]


@pytest.mark.parametrize("view", ["lines", "calls", "modules", "operators"])
def test_names_stay_text(view, tmp_path):
    tables = built(
        handmade.line(1, "f", 1, source=f"{ODD}\x1b", time_ns=MS),
        call(1, None, f"{ODD}\x1b", time_ns=MS),
        module("", 1, 1),
        module(f"{ODD}\x1b", 1, 1),
        Operator(process=0, name=f"{ODD}\x1b", kind="operator", count=1, time_ns=MS, self_ns=MS),
    )
    proflens.Profile(tables).save(tmp_path / "odd.proflens")
    assert main(["plot", str(tmp_path / "odd.proflens"), "--view", view, "-o", str(tmp_path / "a.svg")]) == 0
    assert rf"{ODD}\x1b" in html.unescape((tmp_path / "a.svg").read_text())


@pytest.mark.parametrize("view", PLOTS)
def test_a_view_without_data_says_how_to_record_it(view):
    with pytest.raises(proflens.ProflensError, match=r"proflens run|torch\.profiler"):
        plot(built(), view)


def test_without_matplotlib(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(proflens.ProflensError, match=r"pip install matplotlib"):
        plot(handmade.job(), "lines")
