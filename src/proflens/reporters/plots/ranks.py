"""Each rank's work, waiting and memory. Ranks run along the bottom, so a thousand fit as well as two."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator

from proflens.analysis.time.ranks import Rank, ranks_of
from proflens.base.errors import ProflensError
from proflens.model.tables import Tables
from proflens.reporters.plots.bars import BLUE, GREEN, GRID, ORANGE, SIZE, TIME, Scale
from proflens.views.time.ranks import NO_RANKS
from proflens.wording import units

_LABELLED = 12  # up to so many ranks, each bar has its figure
_APART = 64  # and up to so many, a gap beside it

_Series = tuple[str, str, Sequence[int | None]]  # name, colour and values


def draw(tables: Tables, figure: Any) -> None:
    ranks = [rank for rank in ranks_of(tables) if rank.time_ns is not None]
    if not ranks:
        raise ProflensError(NO_RANKS)
    times: list[_Series] = [
        ("Working", BLUE, [rank.working_ns for rank in ranks]),
        ("Waiting", ORANGE, [rank.waiting_ns for rank in ranks]),
        ("Waiting not measured", "#8FA9B8", [r.time_ns if r.waiting_ns is None else None for r in ranks]),
    ]
    panels = [("Time", TIME, times)]
    on_gpu = [max((n for device, n in r.peaks.items() if device != "cpu"), default=None) for r in ranks]
    in_ram = [rank.peaks.get("cpu") for rank in ranks]
    ram = ("Peak RAM", in_ram) if any(in_ram) else ("Peak RSS", [rank.peak_rss for rank in ranks])
    panels += [
        (name, SIZE, [("", GREEN, peaks)]) for name, peaks in (("GPU peak", on_gpu), ram) if any(peaks)
    ]

    figure.get_layout_engine().set(w_pad=0.08, h_pad=0.08)
    figure.set_size_inches(7, 2.1 + 1.3 * len(panels))
    figure.suptitle(_title(ranks), x=0.012, ha="left", fontsize=10.5, fontweight="bold")
    heights = [2] + [1] * (len(panels) - 1)
    found = figure.subplots(len(panels), sharex=True, squeeze=False, height_ratios=heights)[:, 0]
    per_unit = [_panel(axes, *panel) for axes, panel in zip(found, panels, strict=True)]
    if len(ranks) > _APART and any(rank.working_ns for rank in ranks):  # its bar is too thin to see
        busiest = max(range(len(ranks)), key=lambda place: ranks[place].working_ns or 0)
        height = (ranks[busiest].working_ns or 0) / per_unit[0]
        found[0].plot(busiest, height, "o", color="black", markersize=4, label=f"Rank {ranks[busiest].rank}")
    found[0].legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=4, borderaxespad=0, fontsize=8)
    ticks = MaxNLocator(16, steps=[1, 2, 4, 8, 10], integer=True).tick_values(0, max(len(ranks) - 1, 1))
    places = [int(tick) for tick in ticks if 0 <= tick < len(ranks)]
    found[-1].set_xticks(places, [str(ranks[place].rank) for place in places])
    found[-1].set_xlim(-0.6, len(ranks) - 0.4)
    found[-1].set_xlabel("Rank")


def _title(ranks: Sequence[Rank]) -> str:
    title = units.counted(len(ranks), "rank")
    working = {rank.rank: rank.working_ns for rank in ranks if rank.working_ns is not None}
    if len(working) < 2:
        return title
    busiest = max(working, key=working.__getitem__)
    most, least = TIME.write(working[busiest]), TIME.write(min(working.values()))
    return f"{title}: rank {busiest} works longest ({most}; the shortest is {least})"


def _panel(axes: Any, quantity: str, scale: Scale, stacked: Sequence[_Series]) -> int:
    """Returns the size of the unit on its axis."""
    series = [(name, colour, np.array(values, float)) for name, colour, values in stacked if any(values)]
    places, bottom = np.arange(len(stacked[0][2])), np.zeros(len(stacked[0][2]))
    top = max(float(sum((np.nan_to_num(values) for *_, values in series), bottom).max()), 1)
    unit, size = scale.unit(top / 2)
    for name, colour, values in series:
        heights = np.nan_to_num(values) / size
        if len(places) > _APART:
            edges = np.r_[places, len(places)] - 0.5
            axes.stairs(bottom + heights, edges, baseline=bottom, fill=True, color=colour, label=name)
        else:
            bars = axes.bar(places, heights, 0.7, bottom, color=colour, label=name)
            if len(places) <= _LABELLED:
                texts = [scale.write(value) if value > top * 0.12 else "" for value in values]
                ink = "black" if colour == ORANGE else "white"
                axes.bar_label(bars, texts, label_type="center", color=ink, fontsize=7.5)
        bottom = bottom + heights
    axes.set_ylim(0, top / size * 1.04)
    axes.set_ylabel(f"{quantity} ({unit})")
    axes.grid(axis="y", color=GRID, linewidth=0.5)
    axes.set_axisbelow(True)
    return size
