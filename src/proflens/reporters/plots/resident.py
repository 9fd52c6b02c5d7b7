"""The panel of a process's resident size, stacked by holder."""

from typing import Any

import numpy as np
from matplotlib import colormaps

from proflens.analysis.memory.resident import Moment, histories_of
from proflens.model.tables import Tables
from proflens.reporters.escaping import visible
from proflens.reporters.plots.bars import GRID, SIZE, shortened
from proflens.views.memory.resident import layers
from proflens.wording import labels, units

_LAYERS = 7


def draw_resident(tables: Tables, axes: Any, peak: Moment, end_ns: int, per_time: int) -> None:
    levels, stacked = histories_of(tables)[peak.process].levels, layers(tables, peak.process, _LAYERS)
    process = tables.process(peak.process)
    size_name, per_size = SIZE.unit(peak.bytes / 2)
    # After each bucket its last level holds, until the next.
    time = np.r_[np.stack([levels.start_ns, levels.end_ns], axis=1).ravel(), process.wall_ns or 0]
    scale = np.r_[np.stack([np.ones(len(levels.high)), levels.last / levels.high.clip(1)], axis=1).ravel(), 0]
    axes.stackplot(
        np.maximum.accumulate(time) / per_time,
        *(np.r_[layer.bytes.repeat(2), 0] * scale / per_size for layer in stacked),
        labels=[visible(shortened(layer.label, 26), "utf-8") for layer in stacked],
        colors=[*map(colormaps["tab10"], range(len(stacked) - 1)), "0.8"],
        step="post",
        linewidth=0,
    )
    axes.set_xlim(0, end_ns / per_time)
    axes.set_ylim(0, 1.4 * peak.bytes / per_size)  # with room for the legend
    axes.set_yticks([tick for tick in axes.get_yticks() if 0 <= tick * per_size <= 1.08 * peak.bytes])
    axes.set_ylabel(f"Memory ({size_name})")
    axes.grid(axis="y", color=GRID, linewidth=0.5)
    axes.set_axisbelow(True)
    details = labels.joined("resident", labels.process_name(tables, process))
    axes.set_title(f"RAM ({details}) peaks at {units.size(peak.bytes)}", loc="left")
    axes.legend(loc="upper left", ncols=4, borderaxespad=0, borderpad=0.2, columnspacing=1.2, fontsize=8)
