"""Where PyTorch's time went: steps, operators, kernels and collectives."""

from collections.abc import Iterator

from proflens.model.tables import Tables
from proflens.views import overview
from proflens.views.parts import Heading, Paragraph, Part
from proflens.views.records import Record
from proflens.views.torch import activity, operator_places, steps

_ROWS = 30
NO_OPERATORS = (
    "This profile has no operators. `proflens run` records those of torch, and a trace from torch.profiler's "
    "export_chrome_trace() has them."
)


def parts(tables: Tables) -> Iterator[Part]:
    return overview.around(tables, body(tables))


def body(tables: Tables) -> Iterator[Part]:
    yield from steps.parts(tables)
    yield from activity.gpu_parts(tables)
    yield from activity.operator_parts(tables, _ROWS)
    yield from operator_places.parts(tables)
    if not tables.operators:
        yield from (Heading("No operators"), Paragraph(NO_OPERATORS))
    yield from activity.collective_parts(tables)


def records(tables: Tables) -> list[Record]:
    return activity.operator_records(tables)
