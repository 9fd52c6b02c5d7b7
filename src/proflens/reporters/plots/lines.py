"""The lines that take the most time or memory, with their source."""

from itertools import zip_longest
from typing import Any

from proflens.analysis.memory.peaks import device_order
from proflens.analysis.time.hotspots import rise, work_time
from proflens.analysis.time.work import work_of
from proflens.base.errors import ProflensError
from proflens.model.tables import Tables
from proflens.reporters.plots.bars import SIZE, TIME, Panel, draw_bars, shortened
from proflens.views.sources import Sources
from proflens.views.time.lines import NO_LINES
from proflens.wording import labels, units

_ROWS = 16
_DEVICES = 3
_COLD_SHARE = 0.005  # of the largest figure


def draw(tables: Tables, figure: Any) -> None:
    work = next((work for work in work_of(tables).values() if work.lines), None)
    if work is None:
        raise ProflensError(NO_LINES)
    role, lines, timed = work.role, list(work.lines), work.hottest()
    rising = sorted(filter(rise, lines), key=rise, reverse=True)
    rankings = (
        [line for line in timed if work_time(line) >= _COLD_SHARE * work_time(timed[0])],
        [line for line in rising if rise(line) >= _COLD_SHARE * rise(rising[0])],
    )
    in_turn = {id(line): line for pair in zip_longest(*rankings) for line in pair if line}
    shown = (list(in_turn.values()) or lines)[:_ROWS]
    shown.sort(key=lambda line: (work_time(line), rise(line)), reverse=True)

    panels = []
    if timed or not rising:
        whole = work.work_ns or 1
        shares = [f", {units.share(work_time(line) / whole)}" for line in shown]
        panels.append(Panel("Work", TIME, {"": [work_time(line) for line in shown]}, shares))
    if resident := any(line.resident and line.resident.rise for line in shown):
        held = [line.resident.rise if line.resident else None for line in shown]
        panels.append(Panel("Resident rise, with callees", SIZE, {"": held}))
    devices = {device for line in shown for device, memory in line.memory.items() if memory.rise}
    for device in sorted(devices, key=device_order)[:_DEVICES]:
        rises = [line.memory[device].rise if device in line.memory else None for line in shown]
        name = "Requested" if resident and device == "cpu" else labels.device_name(device)
        panels.append(Panel(f"{name} rise, with callees", SIZE, {"": rises}))

    sources = Sources(tables)
    places = [shortened(sources.place(line.file, line.line) or "", 26) for line in shown]
    rows = [
        f"{place:<{max(map(len, places))}}  {shortened((line.source or '').strip(), 48, keep_end=False)}"
        for place, line in zip(places, shown, strict=True)
    ]
    draw_bars(figure, labels.joined("The costliest lines", labels.role_name(tables, role)), rows, panels)
