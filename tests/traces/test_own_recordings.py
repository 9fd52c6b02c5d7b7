"""The memory methods on what proflens records itself."""

import numpy as np
import pytest
from garbage import earlier_garbage_frozen  # noqa: F401
from programs import MIB

import proflens
from proflens import ProflensError


def temporary():
    return np.ones(16 * MIB, np.uint8).sum()


def kept():
    return np.ones(4 * MIB, np.uint8)


def record(**options):
    with proflens.record("memory", "calls", **options) as run:
        temporary()
        array = kept()
    assert array.nbytes
    return run.profile


@pytest.mark.parametrize("timeline", [False, True])
def test_the_curve_reaches_the_peak(timeline):
    profile = record(timeline=timeline)
    curve = profile.memory_curve("us", "B", False)
    times, levels, _ = zip(*curve["rows"]["CPU"], strict=True)
    assert curve["metadata"].get("bucketed", False) != timeline
    assert list(times) == sorted(times)
    assert max(levels) == profile.to_dict()["memory"]["cpu"]["peak"] == pytest.approx(16 * MIB, rel=0.02)
    assert levels[-1] == pytest.approx(4 * MIB, rel=0.05)


def test_events_and_statistics_need_a_timeline():
    profile = record(timeline=True)
    large = [row for row in profile.memory_events(memory_metric="M")["rows"]["CPU"] if row[1] >= 1]
    assert [(row[1], row[3] is None) for row in large] == [(16, False), (4, True)]
    stats = {row[0]: row for row in profile.memory_stats(memory_metric="M")["rows"]["CPU"]}
    assert stats["temporary"][6] == pytest.approx(16, abs=0.2)
    assert stats["kept"][2] == pytest.approx(4, abs=0.1)
    with pytest.raises(ProflensError, match="timeline"):
        record().memory_stats()
