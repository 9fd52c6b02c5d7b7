"""When a time is too unsure to be shown without a mark."""

from proflens.model.rows import Call, Line

FEW_SAMPLES = 10  # below this, chance alone moves a time by a third
_LARGE_OVERHEAD = 0.25  # of a time as measured
_LEAST_OVERHEAD_NS = 1e6


def own_samples(row: Line | Call) -> int | None:
    """About how many are behind its self time and its states."""
    return row.samples and row.samples * (row.self_ns or 0) // (row.time_ns or 1)


def has_large_overhead(measured_ns: int | None, overhead_ns: int | None) -> bool:
    """Whether so much overhead came off a time that an error in its estimate would show."""
    return min(overhead_ns or 0, measured_ns or 0) >= max(
        _LARGE_OVERHEAD * (measured_ns or 0), _LEAST_OVERHEAD_NS
    )
