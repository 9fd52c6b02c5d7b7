from contextlib import contextmanager

import pytest
from garbage import earlier_garbage_frozen  # noqa: F401

import proflens


@pytest.fixture(params=["ranges", "samples"])
def recorded(request):
    """`with recorded() as counts` fills `counts` with the count of each range, by its path."""

    @contextmanager
    def recording():
        counts = {}
        with proflens.record(request.param) as run:
            yield counts
        report = run.profile.to_dict()
        assert report["notices"] == []
        by_id = {row["id"]: row for row in report["calls"]}
        for row in by_id.values():
            if row["kind"] == "range":
                path = "/".join(_ranges_down_to(row, by_id))
                counts[path] = counts.get(path, 0) + row["count"]

    return recording


def _ranges_down_to(row, by_id):
    """Without the sampled functions in between."""
    above = _ranges_down_to(by_id[row["parent"]], by_id) if row["parent"] in by_id else []
    return [*above, row["name"].rpartition("<locals>.")[2]] if row["kind"] == "range" else above
