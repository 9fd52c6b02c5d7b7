"""The training steps of a stretch, from their spans."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
from msgspec import structs

from proflens.analysis.stretches.window import Window
from proflens.model.figures import total
from proflens.model.steps import Steps, StepSpan
from proflens.model.tables import Tables


def _taken(own: Tables, window: Window) -> list[StepSpan]:
    """None after the last step: a job that hangs makes no steps."""
    start_ns, end_ns = (
        np.array([getattr(span, name) for span in own.step_spans], np.int64)
        for name in ("start_ns", "end_ns")
    )
    return [span for span, is_in in zip(own.step_spans, window.takes(start_ns, end_ns), strict=True) if is_in]


def widest_bucket(own: Tables, window: Window) -> int:
    """Of those at its edges. A single step is whole or absent."""
    spans = _taken(own, window)
    return max((span.end_ns - span.start_ns for span in spans[:1] + spans[-1:] if span.count > 1), default=0)


def rows(own: Tables, window: Window) -> Iterator[Steps | StepSpan]:
    spans = _taken(own, window)
    if not own.steps or not sum(span.count for span in spans):
        return
    split, outside = Counter[str](), Counter[str]()
    for span in spans:
        split.update(span.split)
        outside.update(span.outside)
        edges = window.shifted(np.array([span.start_ns, span.end_ns])).tolist()
        yield structs.replace(span, start_ns=edges[0], end_ns=edges[1])
    numbers = range(spans[0].first, spans[-1].first + spans[-1].count)
    are_single = all(span.count == 1 for span in spans)  # else only means are known, and no percentiles
    yield Steps(
        process=spans[0].process,
        count=sum(span.count for span in spans),
        time_ns=split.total(),
        split=dict(split),
        durations=tuple(sorted((span.time_ns, 1) for span in spans)) if are_single else (),
        slowest=tuple(step for step in own.steps[0].slowest if step.step in numbers),
        samples=total(span.samples for span in spans),
        outside=dict(outside) or None,
    )
