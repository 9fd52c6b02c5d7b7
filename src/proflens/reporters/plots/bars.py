"""Horizontal bars with their figures written beside them, and the colours and units of every plot."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.ticker import MaxNLocator

from proflens.reporters.escaping import visible
from proflens.wording import units

# From Okabe and Ito's palette, which colour-blind readers can tell apart.
BLUE, ORANGE, RED, GREEN, GREY = "#0072B2", "#E69F00", "#D55E00", "#009E73", "#666666"
GRID = "#E6E6E6"

_ROW_INCHES = 0.24
_PANEL_INCHES = 3.2
_CHARACTER_INCHES = 0.068


class Scale(NamedTuple):
    steps: tuple[tuple[str, int], ...]
    write: Callable[[float], str]

    def unit(self, value: float) -> tuple[str, int]:
        return next((unit for unit in reversed(self.steps) if value >= unit[1]), self.steps[0])


TIME = Scale(
    (("µs", 10**3), ("ms", 10**6), ("s", 10**9), ("min", 60 * 10**9), ("h", 3600 * 10**9)),
    lambda ns: units.duration(ns).replace("us", "µs"),
)
SIZE = Scale(tuple((name, 1024**n) for n, name in enumerate(("B", "KiB", "MiB", "GiB", "TiB"))), units.size)


class Panel(NamedTuple):
    quantity: str
    scale: Scale
    series: Mapping[str, Sequence[float | None]]  # stacked; None was not measured, and gets no bar
    notes: Sequence[str] = ()  # written after each figure

    @property
    def is_empty(self) -> bool:
        return not any(any(values) for values in self.series.values())


def shortened(text: str, length: int, *, keep_end: bool = True) -> str:
    text = visible(text, "utf-8")
    end = length // 3 * keep_end
    return text if len(text) <= length else f"{text[: length - end - 1]}…{text[len(text) - end :]}"


def draw_bars(figure: Any, title: str, rows: Sequence[str], panels: Sequence[Panel]) -> list[Any]:
    """The panels share their rows. The first is drawn even if it is empty."""
    panels = [panels[0], *(panel for panel in panels[1:] if not panel.is_empty)]
    widths = [1.0] + [0.6] * (len(panels) - 1)
    width = max(map(len, rows)) * _CHARACTER_INCHES + _PANEL_INCHES * sum(widths) + 0.4
    figure.set_size_inches(max(width, 7), 1.25 + _ROW_INCHES * len(rows))
    figure.get_layout_engine().set(w_pad=0.08, h_pad=0.08)
    figure.suptitle(shortened(title, 100), x=0.012, ha="left", fontsize=10.5, fontweight="bold")
    found = figure.subplots(1, len(panels), sharey=True, squeeze=False, width_ratios=widths)[0]
    for axes, panel in zip(found, panels, strict=True):
        _draw_panel(axes, panel)
    found[0].set_yticks(range(len(rows)), rows, fontfamily="monospace", fontsize=8)
    found[0].set_ylim(len(rows) - 0.4, -0.6)
    width = max(map(len, rows)) * _CHARACTER_INCHES * 72
    found[0].tick_params(axis="y", pad=width + 4)  # from the left, so that a tree's indents show
    for label in found[0].get_yticklabels():
        label.set_horizontalalignment("left")
    return list(found)


def _draw_panel(axes: Any, panel: Panel) -> None:
    series = {name: np.array(values, float) for name, values in panel.series.items()}
    series = {name: values for name, values in series.items() if not np.isnan(values).all()}
    totals = np.nansum(list(series.values()), axis=0) if series else np.zeros(0)
    top = float(totals.max(initial=0)) or 1
    unit, size = panel.scale.unit(top / 2)
    rows, left = np.arange(len(totals)), np.zeros(len(totals))
    colours = (GREEN, GREY) if panel.scale is SIZE else (BLUE, ORANGE)
    for (name, values), colour in zip(series.items(), colours, strict=False):
        widths = np.nan_to_num(values) / size
        axes.barh(rows, widths, 0.68, left, color=colour, label=name, linewidth=0)
        left = left + widths
    for row, total in enumerate(totals):
        if not all(np.isnan(values[row]) for values in series.values()):
            figure = panel.scale.write(total) + (panel.notes[row] if panel.notes else "")
            where = {"xytext": (3, 0), "textcoords": "offset points", "va": "center_baseline"}
            axes.annotate(figure, (total / size, row), **where, fontsize=7.5, color="#333333")
    bottom = min(float(totals.min(initial=0)), 0)
    axes.set_xlim(
        bottom / size, (top + (top - bottom) * (0.4 if panel.notes or panel.scale is SIZE else 0.25)) / size
    )
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axes.set_xlabel(panel.quantity + (f" ({unit})" if unit else ""))
    axes.tick_params(axis="y", length=0)
    axes.grid(axis="x", color=GRID, linewidth=0.5)
    axes.set_axisbelow(True)
    if len(series) > 1:
        axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, borderaxespad=0, fontsize=8)
