"""The call tree of one thread as an icicle: callers above, and widths by time."""

from collections.abc import Iterator, Sequence
from typing import Any

from matplotlib.patches import Patch

from proflens.analysis.time.span_trees import with_span_trees
from proflens.analysis.time.trees import Node, call_tree, outline, side_by_side, time_weights
from proflens.base.errors import ProflensError
from proflens.model.figures import net_time
from proflens.model.rows import Call
from proflens.model.tables import Tables
from proflens.reporters.escaping import visible
from proflens.reporters.plots.bars import SIZE, TIME
from proflens.views.time.calls import NO_CALLS
from proflens.wording import labels

_KINDS = {"function": "Your code", "range": "Range", "library": "Library", "native": "Native"}
_COLOURS = {"Your code": "#A6D1EC", "Range": "#F5CF7A", "Library": "#D9D9D9", "Native": "#9FDCC9"}
_WIDTH, _ROW_INCHES = 10, 0.25
_CHARACTERS = 155  # that fit across the plot
_FONT = {"fontfamily": "monospace", "fontsize": 7.4, "clip_on": True}
_NARROWEST = 0.001  # of the whole
_DEPTH = 30
_THREADS = 3
_SMALL_THREAD = 0.05  # of the first


def draw(tables: Tables, figure: Any) -> None:
    nodes = outline(call_tree(with_span_trees(tables), timeline=False))
    quantity, scale, weights = "Time", TIME, time_weights(nodes)
    if not any(net_time(node.call) for node in nodes):
        quantity, scale = "Allocated", SIZE
        weights = [0 if n.call.flat else sum(m.allocated for m in n.call.memory.values()) for n in nodes]
    threads = side_by_side(nodes, weights)
    if not threads:
        raise ProflensError(NO_CALLS)
    totals = {thread: max(end for _, _, end in boxes) for thread, boxes in threads.items()}
    order = sorted(threads, key=lambda key: (key[0] != "main", key[1] != "MainThread", -totals[key]))
    # A thread that only runs a library's code, such as a queue's feeder, mostly waits.
    order[1:] = [key for key in order[1:] if any(not nodes[box[0]].call.library for box in threads[key])]
    shown = [key for key in order if totals[key] >= _SMALL_THREAD * totals[order[0]]][:_THREADS]
    top = max(totals[key] for key in shown)
    unit, size = scale.unit(top / 3)
    drawn = {key: list(_visible(nodes, threads[key], top)) for key in shown}
    depths = [max((node.depth for node, _, _ in drawn[key]), default=0) + 1 for key in shown]

    figure.get_layout_engine().set(w_pad=0.08, h_pad=0.08)
    figure.set_size_inches(_WIDTH, 1 + 0.4 * len(shown) + _ROW_INCHES * sum(depths))
    found = figure.subplots(len(shown), sharex=True, squeeze=False, height_ratios=depths)[:, 0]
    for axes, (role, thread), depth in zip(found, shown, depths, strict=True):
        for node, start, end in drawn[role, thread]:
            box = {
                "color": _COLOURS[_KINDS[labels.call_kind(node.call)]],
                "edgecolor": "white",
                "linewidth": 0.4,
            }
            axes.barh(node.depth, (end - start) / size, 1, start / size, **box)
            text = _label(node.call, scale.write(end - start), int((end - start) / top * _CHARACTERS) - 1)
            axes.text((start + top * 0.003) / size, node.depth, text, va="center_baseline", **_FONT)
        axes.set(xlim=(0, top / size), ylim=(depth - 0.4, -0.5), yticks=[])
        axes.spines["left"].set_visible(False)
        title = f"Calls in {labels.joined(thread, labels.role_name(tables, role))}"
        axes.set_title(visible(title, "utf-8")[:100], loc="left", fontweight="bold")
    found[-1].set_xlabel(f"{quantity}, summed over calls ({unit})")
    kinds = {_KINDS[labels.call_kind(node.call)] for boxes in drawn.values() for node, _, _ in boxes}
    handles = [Patch(color=colour, label=kind) for kind, colour in _COLOURS.items() if kind in kinds]
    figure.legend(handles=handles, loc="outside lower right", ncols=4, fontsize=8)


def _visible(
    nodes: Sequence[Node], boxes: Sequence[tuple[int, int, int]], top: int
) -> Iterator[tuple[Node, int, int]]:
    for index, start, end in boxes:
        if end - start >= _NARROWEST * top and nodes[index].depth < _DEPTH:
            yield nodes[index], start, end


def _label(call: Call, figure: str, room: int) -> str:
    name = visible(labels.function_name(call.name), "utf-8")
    last = name.rpartition(".")[2] if call.kind == "function" and " " not in name else name
    for text in (f"{name}  {figure}", name, last):
        if len(text) <= room:
            return text
    return f"{last[: room - 1]}…" if room >= 4 else ""
