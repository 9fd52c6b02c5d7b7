"""A stretch of a profile. An imported trace has its operators summed again, as its importer does."""

from collections.abc import Iterator

from proflens.analysis import stretches
from proflens.importers.trace import operators
from proflens.model.activity import GpuUse, Operator
from proflens.model.stretch import Stretch
from proflens.model.tables import Tables


def stretch_of(tables: Tables, stretch: Stretch) -> Tables:
    return stretches.cut(tables, stretch, totals_of_spans=_totals)


def _totals(tables: Tables) -> Iterator[Operator | GpuUse]:
    for spans in tables.operator_spans:
        gpus = [kernels for kernels in tables.kernels if kernels.process == spans.process]
        yield from operators.host_operators(spans, gpus, operators.time_in_children(spans)[0])
        yield from operators.gpu_operators(spans, gpus)
        yield from operators.gpu_use(gpus, tables.process(spans.process).wall_ns or 0)
