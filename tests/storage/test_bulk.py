"""Large profiles are read in batches, and with the garbage collector paused."""

import gc
import threading

import pytest
from handmade import built, call, ram, spread

from proflens import ProflensError
from proflens.analysis.bulk import without_collections
from proflens.storage.profile_file import read_profile, write_profile


def test_rows_keep_their_own_children_across_batches(tmp_path):
    calls = (
        call(n, None, f"f{n % 7}", laps=spread(n), memory=ram(n) if n % 3 else {}, states={"io": 1})
        for n in range(1300)
    )
    tables = built(*calls)
    write_profile(tables, tmp_path / "many.proflens")
    found = read_profile(tmp_path / "many.proflens").calls
    assert found == tables.calls
    assert found[0].states is not found[1].states


@pytest.mark.parametrize("enabled", [True, False])
def test_a_failed_read_leaves_the_collector_as_it_was(tmp_path, enabled):
    (gc.enable if enabled else gc.disable)()
    try:
        with pytest.raises(ProflensError):
            read_profile(tmp_path / "missing.proflens")
        assert gc.isenabled() == enabled
    finally:
        gc.enable()


@pytest.mark.parametrize(("threads", "collects"), [(1, False), (2, True)])
def test_the_collector_pauses_only_without_other_threads(monkeypatch, threads, collects):
    monkeypatch.setattr(threading, "active_count", lambda: threads)
    with without_collections():
        assert gc.isenabled() == collects
    assert gc.isenabled()
