"""Memory over time: a panel for the resident size by holder, and one for each device's allocations."""

from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator

from proflens.analysis.memory.curves import Curve, leading_curves, notable, thinned
from proflens.analysis.memory.peaks import peak_of
from proflens.base.errors import ProflensError
from proflens.model.streams import ABSENT
from proflens.model.tables import Tables
from proflens.reporters.escaping import visible
from proflens.reporters.plots.bars import BLUE, GREY, GRID, ORANGE, RED, SIZE, TIME
from proflens.reporters.plots.resident import draw_resident
from proflens.views.memory import caveat, why_no_memory
from proflens.views.memory.peaks import memory_name
from proflens.views.memory.resident import leading_peaks, matters
from proflens.wording import labels, units

_ALLOCATED, _RESERVED, _PEAK = BLUE, ORANGE, RED
_STRETCHES = 2000  # about one for each pixel
_PANELS = 9
_STEPS = 40  # more boundaries would hide the curve
_NAME = 60  # characters


def draw(tables: Tables, figure: Any) -> None:
    curves = notable(leading_curves(tables))[:_PANELS]
    resident = [moment for moment in leading_peaks(tables) if matters(tables, moment)]
    if not curves and not resident:
        raise ProflensError(why_no_memory(tables))
    walls = {process.id: process.wall_ns or 0 for process in tables.processes}
    ends = [
        *(int(curve.time_ns[-1]) for curve in curves),
        *(walls[curve.process] for curve in curves),
        *(walls[moment.process] for moment in resident),
    ]
    end_ns = max(*ends, 1000)
    time_name, per_time = TIME.unit(end_ns / 3)
    figure.get_layout_engine().set(w_pad=0.08, h_pad=0.08)
    figure.set_size_inches(7, 0.9 + 2.3 * (len(resident) + len(curves)))
    panels = figure.subplots(len(resident) + len(curves), sharex=True, squeeze=False)[:, 0]
    for axes, moment in zip(panels, resident, strict=False):
        draw_resident(tables, axes, moment, end_ns, per_time)
    for axes, curve in zip(panels[len(resident) :], curves, strict=True):
        _panel(tables, axes, curve, end_ns, per_time)
    panels[-1].set_xlabel(f"Time ({time_name})")


def _panel(tables: Tables, axes: Any, whole: Curve, end_ns: int, per_time: int) -> None:
    curve = thinned(whole, _STRETCHES)
    bottom, top = (
        min(int(curve.allocated.min()), 0),
        max(int(curve.allocated.max()), int(curve.reserved.max()), 1),
    )
    size_name, per_size = SIZE.unit(max(top, -bottom) / 2)
    time = np.r_[curve.time_ns, end_ns] / per_time
    allocated, reserved = (np.r_[levels, levels[-1]] for levels in (curve.allocated, curve.reserved))
    axes.fill_between(time, allocated / per_size, step="post", color=_ALLOCATED, alpha=0.15, linewidth=0)
    axes.step(time, allocated / per_size, where="post", color=_ALLOCATED, linewidth=0.8, label="Allocated")
    if curve.has_reserved:
        most = f"Reserved (up to {units.size(int(reserved.max()))})"
        held = np.where(reserved == ABSENT, np.nan, reserved / per_size)
        axes.step(time, held, where="post", color=_RESERVED, linewidth=1.2, linestyle="--", label=most)
    axes.set_xlim(0, end_ns / per_time)
    headroom = 0.32 if curve.allocated.max() > 0.8 * top else 0.18  # for the legend and the peak's name
    axes.set_ylim(bottom / per_size, (top + (top - bottom) * headroom) / per_size)
    axes.set_ylabel(f"Memory{' change' if curve.relative else ''} ({size_name})")
    ticks = MaxNLocator(8, steps=[1, 2, 5, 10]).tick_values(bottom / per_size, top / per_size)
    axes.set_yticks([tick for tick in ticks if bottom <= tick * per_size <= top * 1.08])  # none in the legend
    axes.grid(axis="y", color=GRID, linewidth=0.5)
    axes.set_axisbelow(True)
    axes.set_title(_title(tables, curve), loc="left")
    _mark_steps(tables, axes, curve, per_time)
    _mark_peak(tables, axes, curve, per_time, per_size)
    failures = (f for f in tables.out_of_memory if (f.process, f.device) == (curve.process, curve.device))
    for number, failure in enumerate(failures):
        if failure.at_ns is not None:
            name = None if number else f"Out of memory ({units.size(failure.requested)})"
            axes.axvline(
                failure.at_ns / per_time, ymax=0.9, color="black", linewidth=1, label=name, clip_on=False
            )
    axes.legend(loc="upper right", ncols=4, borderaxespad=0, borderpad=0.2, columnspacing=1.2, fontsize=8)


def _title(tables: Tables, curve: Curve) -> str:
    process = tables.process(curve.process)
    device = tables.device(curve.process, curve.device)
    details = labels.joined(
        device.name if device else None,
        labels.process_name(tables, process) if process.rank is None else f"rank {process.rank}",
        caveat(curve),
    )
    return visible(
        memory_name(tables, curve.process, curve.device) + (f" ({details})" if details else ""), "utf-8"
    )


def _mark_steps(tables: Tables, axes: Any, curve: Curve, per_time: int) -> None:
    for spans in tables.operator_spans:
        starts = spans.start_ns[spans.of_kind("step")] if spans.process == curve.process else ()
        if 1 < len(starts) <= _STEPS:
            style = {"color": GREY, "linewidth": 0.6, "linestyle": ":", "zorder": 1}
            for number, start in enumerate(starts):
                axes.axvline(start / per_time, ymax=0.9, label=None if number else "Step begins", **style)


def _mark_peak(tables: Tables, axes: Any, curve: Curve, per_time: int, per_size: int) -> None:
    row = curve.allocated.argmax()
    at = curve.time_ns[row] / per_time, curve.allocated[row] / per_size
    text = f"Peak {units.size(int(curve.allocated[row]))}"
    if peak := peak_of(tables, curve.process, curve.device):
        names = (peak.operator or peak.range, labels.place(peak.file, peak.line))
        if where := labels.joined(*names):
            text += f" in {where if len(where) <= _NAME else where[: _NAME - 21] + '…' + where[-20:]}"
    anchor = min(max(int(3 * at[0] / axes.get_xlim()[1]), 0), 2)  # the text runs to where there is room
    axes.plot(
        *at, "o", color=_PEAK, markersize=5, markeredgecolor="white", markeredgewidth=0.7, clip_on=False
    )
    axes.annotate(
        visible(text, "utf-8"),
        at,
        xytext=(0, 12),
        arrowprops={
            "arrowstyle": "-",
            "color": _PEAK,
            "linewidth": 0.7,
            "relpos": (anchor / 2, 0),
            "shrinkA": 0,
        },
        textcoords="offset points",
        ha=("left", "center", "right")[anchor],
        va="bottom",
        color="#A84300",
        fontsize=8.5,
        bbox={"facecolor": "white", "edgecolor": "none", "pad": 1},
    ).set_in_layout(False)
