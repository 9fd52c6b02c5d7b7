"""The tree of each model as a table, with like siblings folded."""

import dataclasses
import itertools
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from msgspec import structs

from proflens.analysis.merge import combined
from proflens.analysis.torch.modules import (
    ModuleNode,
    all_nodes,
    host_time,
    module_trees,
    outermost_selected,
    self_time,
)
from proflens.model.figures import total
from proflens.model.modules import Module, ModuleRun, Shapes
from proflens.model.rows import Role
from proflens.model.tables import Tables
from proflens.views.columns import MemoryColumns, fraction
from proflens.views.parts import Column, Paragraph, Part, Row, Table, Tone
from proflens.views.time import marks
from proflens.wording import labels, units

_BAR = 10  # characters
_SHORTEST_FOLD = 3
_OUTLIER = 2.0  # times the median of its like, in some module inside it
_OUTLIER_SHARE = 0.02  # of the total, that its excess must also reach
_SUMMARY_ROWS = 5
_ROWS = 80  # in a larger tree, modules with a small share of time and memory are closed
_COLD_SHARES = (0, 0.005, 0.01, 0.02, 0.05, 0.1)
Group = Sequence[ModuleNode]  # alike, and shown as one


def runs_by_role(tables: Tables) -> dict[Role, list[ModuleRun]]:
    found: dict[Role, list[ModuleRun]] = {}
    for run in tables.module_runs:
        found.setdefault(tables.process(run.process).role, []).append(run)
    return found


class Unfolded(NamedTuple):
    """The tree of one role, for a reader who folds and selects as they go."""

    detail: str
    folded: Table
    footer: list[Part]
    whole: Table  # begins with a row for each of `times`
    times: dict[ModuleNode, int]
    whole_ns: int


def unfolded(tables: Tables) -> list[Unfolded]:
    return [tree.unfolded() for tree in trees_of(tables)]


def trees_of(tables: Tables) -> Iterator["ModuleTree"]:
    for role, roots in itertools.groupby(module_trees(tables), lambda root: root.role):
        yield ModuleTree(tables, role, list(roots))


class ModuleTree:
    """The models of one role."""

    def __init__(self, tables: Tables, role: Role, roots: list[ModuleNode]) -> None:
        self.role, self._tables, self._roots = role, tables, roots
        self._nodes = all_nodes(roots)
        self._runs = runs_by_role(tables).get(role, [])
        self._outside = total(run.outside_backward_ns for run in self._runs)
        self._on_gpu = roots[0].module.gpu_time_ns is not None
        self._whole = sum(self._time(root.module) or 0 for root in roots)
        self._whole += 0 if self._on_gpu else self._outside or 0
        selected = [node for node in self._nodes if node.module.selected]
        self._slowest_selected = max(selected, key=lambda node: self._time(node.module) or 0, default=None)
        self._memory = MemoryColumns((node.module.memory for node in self._nodes), net_spare=7)
        self._trains_and_evaluates = any(run.backward_passes for run in self._runs) and any(
            root.module.evaluation_ns for root in roots
        )
        self._folded = self._closed = False

    def _time(self, module: Module) -> int | None:
        """What shares are shares of."""
        return module.gpu_time_ns if self._on_gpu else host_time(module)

    def detail(self) -> str:
        names = {device.device: device.name for device in self._tables.devices}
        devices = dict.fromkeys(node.module.device for node in self._nodes if node.module.device)
        where = " and ".join(f"{d} ({names[d]})" if names.get(d) else d for d in devices) or "cpu"
        averaged = max((run.averaged_passes or 0 for run in self._runs), default=0)
        passes = sum(run.backward_passes for run in self._runs)
        timed = sum(run.timed_passes or 0 for run in self._runs)
        estimated = "bytes and backward times" if passes else "bytes"
        counted = sum(run.passes or 0 for run in self._runs)
        return labels.joined(
            labels.role_name(self._tables, self.role),
            f"on {where}",
            f"per pass, mean of {averaged}" if averaged else None,
            units.counted(passes, "backward pass", "backward passes") if passes and not averaged else None,
            f"{estimated} estimated from {timed:,} of {counted:,} passes" if timed < counted else None,
            "shares of GPU time" if self._on_gpu else "host times" if devices.keys() - {"cpu"} else None,
        )

    def unfolded(self) -> Unfolded:
        folded, footer = self.table(), list(self.footer())
        times = {node: self._time(node.module) or 0 for node in self._nodes}
        rows = [self._row([node], _label([node]), len(list(node.ancestors()))) for node in self._nodes]
        rows += folded.rows[-1:] if self._outside is not None else []
        return Unfolded(self.detail(), folded, footer, Table(folded.columns, rows), times, self._whole)

    def table(self) -> Table:
        columns = [
            Column("Module", "name", height=1),
            Column("Calls", "count", spare=6),
            Column("Eval calls", "count", spare=7),
            Column("Forward", "duration"),
            Column("In eval", "duration", spare=5),
            Column("Backward", "duration"),
            Column("GPU time", "duration"),
            Column("Self", "duration", spare=8),
            Column("Share", "share"),
            Column("", "label", spare=1),
            Column("% of selected max", "share"),
            Column("Params", "count", spare=3),
            Column("FLOPs", "figure", spare=4),
            Column("FLOP/s", "figure", spare=9),
            Column("Saved", "size", spare=2),
            *(dataclasses.replace(c, spare=c.spare + 5) for c in self._memory.columns),
            Column("Input", "label", spare=11),
            Column("Output", "label", spare=10),
        ]
        for cold_share in _COLD_SHARES:
            rows = [row for root in self._roots for row in self._rows([root], _label([root]), 0, cold_share)]
            if len(rows) <= _ROWS:
                break
        if self._outside is not None:
            share = None if self._on_gpu else fraction(self._outside, self._whole)
            saved = max(run.outside_saved_bytes or 0 for run in self._runs) or None
            known = {"Module": "(outside modules)", "Backward": self._outside, "Share": share, "Saved": saved}
            rows.append(Row([known.get(column.title) for column in columns], "faint"))
        return Table(columns, rows)

    def _rows(self, group: Group, label: str, depth: int, cold_share: float) -> Iterator[Row]:
        if group[0].children and self._is_cold(group, cold_share):
            self._closed = True
            yield self._row(group, f"{label} [+{len(all_nodes(group[0].children))}]", depth)
            return
        yield self._row(group, label, depth)
        # Each entry is one child, in every member of the group.
        children = list(zip(*(node.children for node in group), strict=True))
        for alike in self._sets_of_like(children):
            self._folded |= len(alike) > 1
            members = [node for child in alike for node in child]
            yield from self._rows(members, _label([child[0] for child in alike]), depth + 1, cold_share)

    def _is_cold(self, group: Group, share: float) -> bool:
        time_ns = sum(self._time(node.module) or 0 for node in group)
        saved = sum(node.module.saved_bytes or 0 for node in group)
        all_saved = sum(root.module.saved_bytes or 0 for root in self._roots)
        is_small = time_ns < share * self._whole and saved <= share * all_saved
        return is_small and not any(node.module.selected for node in all_nodes(group[0].children))

    def _sets_of_like(self, children: list[tuple[ModuleNode, ...]]) -> list[list[tuple[ModuleNode, ...]]]:
        """In the order of their first members. An outlier is a set of its own."""
        kinds = defaultdict(list)
        for child in children:
            kinds[_likeness(child[0])].append(child)
        sets = []
        for alike in kinds.values():
            apart = self._outliers(alike) if len(alike) >= _SHORTEST_FOLD else range(len(alike))
            sets += [[alike[index]] for index in apart]
            sets += [[child for index, child in enumerate(alike) if index not in apart]]
        position = {child[0]: index for index, child in enumerate(children)}
        return sorted(filter(None, sets), key=lambda alike: position[alike[0][0]])

    def _outliers(self, run: list[tuple[ModuleNode, ...]]) -> set[int]:
        """Module by module, as one slow gate hardly shows in the total of its block."""
        found = set()
        for counterparts in zip(*(all_nodes(child) for child in run), strict=True):
            times = [self._time(node.module) or 0 for node in counterparts]
            usual = statistics.median_low(times)
            least = max(usual * _OUTLIER, usual + self._whole * _OUTLIER_SHARE)
            found |= {index for index, time in enumerate(times) if time > least}
        return found

    def _row(self, group: Group, label: str, depth: int) -> Row:
        module = _together([node.module for node in group])
        time_ns = self._time(module)
        share = fraction(time_ns, self._whole)
        of_selected = None
        if module.selected and self._slowest_selected:
            slowest = max(self._time(node.module) or 0 for node in group)
            of_selected = fraction(slowest, self._time(self._slowest_selected.module))
        # On a GPU the host's forward time says nothing of the rate, and GPU time includes the backward pass.
        rate_ns = module.forward_ns if module.device in (None, "cpu") else None
        rate_ns = module.gpu_time_ns if self._on_gpu and not module.backward_ns else rate_ns
        cells: list[Any] = [f"* {label}" if module.selected else label, module.calls or None]
        in_eval = self._trains_and_evaluates and module.evaluation_ns
        cells += [(in_eval and module.evaluation_calls) or None, module.forward_ns, in_eval or None]
        cells += [module.backward_ns, module.gpu_time_ns]
        cells += [self_time(module) if module.calls else None, share, _bar(share), of_selected]
        cells += [module.parameters or None, _scaled(module.flops)]
        cells += [_scaled(module.flops * 1e9 / rate_ns) if module.flops and rate_ns else None]
        cells += [module.saved_bytes or None, *self._memory.cells(module.memory)]
        cells += [_shapes(module.input_shapes), _shapes(module.output_shapes)]
        tone: Tone = "strong" if module.selected else "faint" if time_ns is None else "plain"
        return Row(cells, tone, depth)

    def footer(self) -> Iterator[Part]:
        if not self._on_gpu:
            yield from marks.net_of_overhead(self._tables)
        if self._slowest_selected:
            slowest = self._slowest_selected.module
            together = sum(self._time(node.module) or 0 for node in outermost_selected(self._nodes))
            count = sum(node.module.selected for node in self._nodes)
            yield Paragraph(
                f"Selected (*): {units.counted(count, 'module')}. "
                f"Selected max: {units.duration(self._time(slowest) or 0)} ({slowest.path or 'root'}). "
                f"Selected total: {units.duration(together)}, "
                f"{units.share(fraction(together, self._whole) or 0)} of all.",
                "strong",
                quotes=(),
            )
        if self._trains_and_evaluates:
            yield Paragraph(
                "Eval calls ran with gradients off. They are a part of Calls and Forward.", "faint"
            )
        if self._folded:
            yield Paragraph(
                "Folded rows (xN), and those below them, are sums; JSON and CSV have each.", "faint"
            )
        if self._closed:
            yield Paragraph("[+N] stands for N modules inside a cheap one; select one to see it.", "faint")

    def slowest(self) -> Table:
        several = len(self._roots) > 1
        own = {node: self._own_time(node) for node in self._nodes}
        rows = []
        for node in sorted(filter(own.get, own), key=lambda node: -own[node])[:_SUMMARY_ROWS]:
            module = node.module
            name = labels.module_name(module.model, module.path, with_model=several)
            cells = [name, module.class_name, module.calls, module.forward_self_ns, module.backward_self_ns]
            rows.append(Row([*cells, own[node] if self._on_gpu else None, fraction(own[node], self._whole)]))
        columns = [Column("Module", "place"), Column("Class", "name", height=1), Column("Calls", "count")]
        columns += [Column(title, "duration") for title in ("Forward", "Backward", "GPU time")]
        return Table([*columns, Column("Share", "share")], rows)

    def _own_time(self, node: ModuleNode) -> int:
        if not self._on_gpu:
            return self_time(node.module)
        inside = sum(child.module.gpu_time_ns or 0 for child in node.children)
        return max((node.module.gpu_time_ns or 0) - inside, 0)


def _stem(name: str) -> str:
    return name.rstrip("0123456789")


def _likeness(node: ModuleNode) -> tuple[Any, ...]:
    """Equal for siblings that differ only by a number in their names, and in what was measured."""

    def traits(module: Module) -> tuple[Any, ...]:
        return module.class_name, module.parameters, module.selected, module.compiled

    inside = ((n.module.path[len(node.module.path) :], *traits(n.module)) for n in node.walk())
    return _stem(node.name), _stem(node.name) == node.name, *inside


def _together(modules: list[Module]) -> Module:
    if len(modules) == 1:
        return modules[0]
    return structs.replace(
        combined(modules),
        parameters=sum(module.parameters for module in modules),
        saved_bytes=total(module.saved_bytes for module in modules),
    )


def _label(siblings: Group) -> str:
    first = siblings[0]
    compiled = " (compiled)" * first.module.compiled
    if first.parent is None:
        return first.module.model + compiled
    name = first.name
    if len(siblings) > 1:
        name = _stem(name) + _number_ranges([node.name.removeprefix(_stem(name)) for node in siblings])
    if first.name.isdecimal() and first.parent.parent:
        name = f"{first.parent.name}.{name}"
    return f"{name}: {first.module.class_name}{compiled}" + f" x{len(siblings)}" * (len(siblings) > 1)


def _number_ranges(numbers: list[str]) -> str:
    """As in `0-3,5`."""
    steps = itertools.groupby(enumerate(numbers), lambda pair: int(pair[1]) - pair[0])
    runs = [[number for _, number in run] for _, run in steps]
    texts = [run[0] if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs]
    return ",".join(texts if len(texts) <= 4 else [*texts[:2], "...", texts[-1]])


def _bar(share: float | None) -> str | None:
    return "#" * round((share or 0) * _BAR) or None


def _scaled(number: float | None) -> str | None:
    return units.count(round(number)) if number else None


def _shapes(shapes: Shapes | None) -> str | None:
    if not shapes:
        return None
    first = "x".join(map(str, shapes[0])) or "scalar"
    return first if len(shapes) == 1 else f"{first} +{len(shapes) - 1}"
