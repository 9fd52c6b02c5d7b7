"""`plot_output`: a bar chart of one component's entries."""

from typing import Any

from proflens.compat.timemory._components import Component
from proflens.exporters.timemory_tree import Entry
from proflens.reporters import plots

_ROWS = 40
_LABEL = 70  # characters


def chart(component: Component, entries: list[Entry]) -> bytes:
    """A PNG of the largest entries, in the order of the table."""
    largest = set(sorted(entries, key=lambda entry: -abs(entry.total))[:_ROWS])
    shown = [entry for entry in entries if entry in largest]
    title = f"{component.name}: {component.description}"
    if len(shown) < len(entries):
        title += f": the largest {len(shown)} of {len(entries):,} entries"

    def draw(figure: Any) -> None:
        from proflens.reporters.plots.bars import Panel, Scale, draw_bars, shortened

        scale = Scale((component.unit,), lambda value: component.format(value / component.unit[1]))
        totals = [entry.total if entry.laps else None for entry in shown]
        panel = Panel(component.label, scale, {"": totals}, [f", x{entry.laps:,}" for entry in shown])
        draw_bars(figure, title, [shortened(entry.prefix, _LABEL) for entry in shown], [panel])

    return plots.rendered(plots.drawn_by(draw), "png", dpi=120)
