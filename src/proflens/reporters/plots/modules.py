"""Forward and backward time, and the memory saved for backward, down the folded tree of modules."""

from typing import Any

from proflens.base.errors import ProflensError
from proflens.model.tables import Tables
from proflens.reporters.plots.bars import SIZE, TIME, Panel, draw_bars, shortened
from proflens.views.torch.module_tree import unfolded
from proflens.views.torch.modules import NO_MODULES

_ROWS = 40
_NAME = 56  # characters


def draw(tables: Tables, figure: Any) -> None:
    if not tables.modules:
        raise ProflensError(NO_MODULES)
    tree = unfolded(tables)[0]
    titles = [column.title for column in tree.folded.columns]
    rows: list[dict[str, Any]] = [dict(zip(titles, r.cells, strict=True), row=r) for r in tree.folded.rows]
    rows = [cells for cells in rows if cells["row"].tone != "faint" or cells["Backward"]]  # never called
    # A parent's share is at least its child's, so the cut leaves a tree.
    by_share = sorted(rows, key=lambda cells: (cells["row"].tone != "strong", -(cells["Share"] or 0)))
    kept = {id(cells) for cells in by_share[:_ROWS]}
    left_out, rows = len(rows) - len(kept), [cells for cells in rows if id(cells) in kept]

    def series(*names: str) -> dict[str, list[Any]]:
        return {name: [cells[name] for cells in rows] for name in names}

    panels = [Panel("Time, children included", TIME, series("Forward", "Backward"))]
    panels += [
        Panel("GPU time", TIME, series("GPU time")),
        Panel("Saved for backward", SIZE, series("Saved")),
    ]
    names = [shortened("  " * cells["row"].depth + cells["Module"], _NAME) for cells in rows]
    title = f"Modules, {tree.detail}" + f" ({left_out} small ones left out)" * (left_out > 0)
    first, *_ = draw_bars(figure, title, names, panels)
    for label, cells in zip(first.get_yticklabels(), rows, strict=True):
        label.set_fontweight("bold" if cells["row"].tone == "strong" else "normal")
