import pytest
from garbage import earlier_garbage_frozen  # noqa: F401

from proflens.compat import timemory as adapter
from proflens.compat.timemory import _warn


@pytest.fixture(autouse=True)
def timemory(tmp_path, monkeypatch):
    """The adapter, with its settings and results put back afterwards."""
    monkeypatch.chdir(tmp_path)
    options = [vars(holder) for holder in (adapter.settings, adapter.profiler.config, adapter.trace.config)]
    before = [dict(found) for found in options]
    yield adapter
    adapter.settings.auto_output = False
    adapter.finalize()
    adapter.clear()
    _warn._said.clear()
    for found, old in zip(options, before, strict=True):
        found.clear()
        found.update(old)


@pytest.fixture
def graph():
    def entries(component="wall_clock"):
        return adapter.get()["timemory"][component]["ranks"][0]["graph"]

    return entries


@pytest.fixture
def outline(graph):
    """The label, depth and count of each entry."""

    def rows(component="wall_clock"):
        return [
            (entry["prefix"].partition(">>> ")[2].split("|_")[-1], entry["depth"], entry["stats"]["count"])
            for entry in graph(component)
        ]

    return rows
