"""The operators and the GPU work that take the most time."""

from typing import Any

from proflens.analysis.torch.activity import merged_operators
from proflens.base.errors import ProflensError
from proflens.model.tables import Tables
from proflens.reporters.plots.bars import TIME, Panel, draw_bars, shortened
from proflens.views.torch.operators import NO_OPERATORS
from proflens.wording import units

_ROWS = 20
_ON_GPU = ("kernel", "memcpy", "memset")


def draw(tables: Tables, figure: Any) -> None:
    shown = merged_operators(tables)[:_ROWS]
    if not shown:
        raise ProflensError(NO_OPERATORS)
    series = {
        name: [row.self_ns if (row.kind in _ON_GPU) == on_gpu else None for row in shown]
        for name, on_gpu in (("On the host", False), ("On the GPU", True))
    }
    panel = Panel("Self time", TIME, series, [f", x{units.count(row.count)}" for row in shown])
    draw_bars(figure, "The slowest operators and kernels", [shortened(r.name, 56) for r in shown], [panel])
