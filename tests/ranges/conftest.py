from contextlib import contextmanager

import pytest
from garbage import earlier_garbage_frozen  # noqa: F401
from programs import path_of

import proflens


@pytest.fixture
def recorded():
    """`with recorded() as counts` fills `counts` with the count of each range, by its path."""

    @contextmanager
    def recording():
        counts = {}
        with proflens.record("ranges") as run:
            yield counts
        report = run.profile.to_dict()
        assert report["notices"] == []
        counts.update({"/".join(path_of(report, row)): row["count"] for row in report["calls"]})

    return recording
