"""When a time is too unsure to be shown without a mark."""

FEW_SAMPLES = 10  # below this, chance alone moves a time by a third
_LARGE_OVERHEAD = 0.25  # of a time as measured
_LEAST_OVERHEAD_NS = 1e6


def has_large_overhead(measured_ns: int | None, overhead_ns: int | None) -> bool:
    """Whether so much overhead came off a time that an error in its estimate would show."""
    return min(overhead_ns or 0, measured_ns or 0) >= max(
        _LARGE_OVERHEAD * (measured_ns or 0), _LEAST_OVERHEAD_NS
    )
