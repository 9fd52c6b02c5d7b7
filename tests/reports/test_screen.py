"""The default report is one screen, however much there is to tell."""

from itertools import accumulate

import pytest
from handmade import report
from handmade_samples import Seen, sampled

from proflens.views.summary import LINES


def crowded(*more):
    """Every line is hot, and its time divides inside a library with long names."""
    names = [f"Pipeline.{'very_' * 12}long_stage_{n}" for n in range(4)]
    seen = [Seen([16, line, "Tool.run", name], 40) for line in (5, 6, 7, 8, 12, 13) for name in names]
    seen = [Seen([1, "import numpy"], 500), *seen, *more]
    starts = accumulate((one.ms for one in seen), initial=0)
    in_turn = (one._replace(start_ms=start) for one, start in zip(seen, starts, strict=False))
    return sampled(*in_turn, ending="exit", command="job.py " * 30)


@pytest.mark.parametrize("columns", [80, 120])
def test_it_fits_and_the_details_are_named(columns, monkeypatch):
    monkeypatch.setenv("COLUMNS", str(columns))
    tables = crowded(Seen([16, 7], 900, "gc"))
    text = report(tables)
    assert len(text.splitlines()) <= LINES < len(report(tables, "details").splitlines())
    order = ["Finished: ", "1. Garbage collection", "That can save up to 900 ms", "Hottest lines", "details|"]
    positions = [" ".join(text.split()).index(words) for words in order]
    assert positions == sorted(positions)


def test_without_an_alarm_it_says_what_was_checked():
    text = " ".join(report(crowded()).split())
    assert "No fault found Checked: " in text and "the GIL, locks" in text
    assert "event loop" not in text and "data loading" not in text


def test_it_gives_an_exit_status():
    tables = sampled(Seen([7], 100), ending="exit", exit_status=3)
    assert "Exited with status 3 after 100 ms" in report(tables)
