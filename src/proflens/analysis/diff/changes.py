"""The lines, calls, modules and operators that changed. Each is charged its own part, not its callees'."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from proflens.analysis.diff import totals
from proflens.analysis.diff.estimates import Estimate, of_amounts, of_times
from proflens.analysis.diff.matching import match_lines
from proflens.analysis.diff.methods import Methods
from proflens.analysis.diff.unseen import all_lines, defined_functions
from proflens.analysis.diff.untracked import most_by_line, spread_of
from proflens.analysis.time import hotspots
from proflens.analysis.time.stacks import is_sampled
from proflens.analysis.time.trees import call_tree, self_overheads, without_library_frames
from proflens.analysis.torch.activity import merged_operators
from proflens.model.rows import Line, Role
from proflens.model.tables import Tables

Kind = Literal["line", "module", "call", "operator"]
Status = Literal["changed", "edited", "added", "removed"]
_LEAST_SHARE = 0.02  # of all the time of its kind, that a row must change by
_LEAST_CHANGE = 0.01  # of a row's own bytes


@dataclass
class Item:
    """One row of one run."""

    name: str
    role: Role = "main"
    file: str | None = None
    line: int | None = None
    function: str | None = None
    figures: Counter[str] = field(default_factory=Counter)


Items = dict[Hashable, Item]


class Change(NamedTuple):
    kind: Kind
    status: Status
    old: Item | None
    new: Item | None
    quantity: str
    estimate: Estimate  # the side that lacks the row counts as 0

    @property
    def item(self) -> Item:
        return self.new or self.old or Item("")


def line_changes(before: Sequence[Tables], after: Sequence[Tables], methods: Methods) -> list[Change]:
    first_old = all_lines(before[0])
    old_keys = {role: [(role, "old", n) for n in range(len(rows))] for role, rows in first_old.items()}
    first_new = all_lines(after[0])
    new_keys = _keys(first_new, first_old, old_keys, "new")
    old = [_lines(run, first_old, old_keys, n) for n, run in enumerate(before)]
    new = [_lines(run, first_new, new_keys, n) for n, run in enumerate(after)]
    found = changes("line", old, new, methods)
    if methods.sampled:
        found = _without_mere_rises(found)
    return _without_callers(found, _callees(before[0]), _callees(after[0]), methods)


def _without_mere_rises(found: list[Change]) -> list[Change]:
    """Samples decide where a run of a line ends, and with that its rise. So that needs other evidence."""
    allocating = {id(change.item) for change in found if totals.family(change.quantity) == "allocated"}
    return [
        change
        for change in found
        if totals.family(change.quantity) != "rise"
        or change.status != "changed"
        or id(change.item) in allocating
    ]


_Lines = Mapping[Role, Sequence[Line]]
_Keys = Mapping[Role, Sequence[Hashable]]


def _keys(lines: _Lines, known: _Lines, known_keys: _Keys, tag: Hashable) -> _Keys:
    keys = {}
    for role, rows in lines.items():
        pairs = match_lines(known.get(role, ()), rows)
        keys[role] = [known_keys[role][pairs[n]] if n in pairs else (role, tag, n) for n in range(len(rows))]
    return keys


def _lines(run: Tables, first: _Lines, first_keys: _Keys, number: int) -> Items:
    lines = all_lines(run) if number else first
    keys = _keys(lines, first, first_keys, object()) if number else first_keys
    items: Items = {}
    held = most_by_line(run)
    for role, rows in lines.items():
        for key, row in zip(keys[role], rows, strict=True):
            item = items[key] = Item((row.source or "").strip(), role, row.file, row.line, row.function)
            imports = hotspots.is_import(row)  # their time and churn depend on caches, but not their rise
            if row.time_ns is not None and not imports:
                item.figures["time"] = hotspots.self_time(row)
            for device, memory in row.memory.items():
                if not imports:
                    item.figures[totals.on_device("allocated", device)] = memory.allocated
                item.figures[totals.on_device("rise", device)] = memory.rise
            if run.resident_levels and not imports:
                item.figures["untracked"] = held[role, row.file, row.line]
    return items


def call_changes(before: Sequence[Tables], after: Sequence[Tables], methods: Methods) -> list[Change]:
    if methods.mixed:  # only one side counted its functions' calls
        return []
    found = changes("call", list(map(_calls, before)), list(map(_calls, after)), methods)
    # What a sampled side defines, but has no row of, may just have been too quick.
    unseen = {
        status: defined_functions(side[0])
        for status, side in (("added", before), ("removed", after))
        if is_sampled(side[0]) and any(change.status == status for change in found)
    }
    return [
        c._replace(status="changed") if c.item.name.rpartition(".")[2] in unseen.get(c.status, ()) else c
        for c in found
    ]


def _calls(run: Tables) -> Items:
    nodes = without_library_frames(call_tree(run, timeline=False))
    items: Items = {}
    owners: list[Item] = []
    for node, overhead in zip(nodes, self_overheads(nodes), strict=True):
        call = node.call
        item = Item(call.name, node.role, call.file, call.line)
        if not call.is_import:
            item = items.setdefault((node.role, call.kind, call.name), item)
        owners.append(item)
        sizes = {totals.on_device("allocated", device): m.allocated for device, m in call.memory.items()}
        item.figures.update(sizes)
        if call.count is not None:
            item.figures["count"] += call.count
        if node.parent is not None:
            owners[node.parent].figures.subtract(sizes)
        if call.self_ns is not None:
            item.figures["time"] += max(call.self_ns - overhead, 0)
    return items


def operator_items(run: Tables) -> Items:
    return {
        (row.kind, row.name): Item(row.name, figures=Counter(time=row.self_ns, count=row.count))
        for row in merged_operators(run)
    }


def module_items(rows: Iterable[Mapping[str, Any]]) -> Items:
    """From the rows of the JSON report, in which parents come first."""
    items: Items = {}
    for row in rows:
        role, path, model = row["role"], row["path"], row["model"]
        item = items.setdefault((role, model, path), Item(path or row["class"], role))
        own = {"forward": row["forward_self_ns"], "backward": row["backward_self_ns"], "count": row["calls"]}
        whole = {totals.on_device("allocated", name): m["allocated"] for name, m in row["memory"].items()}
        item.figures.update({name: value for name, value in (own | whole).items() if value is not None})
        while path:
            path = path.rpartition(".")[0]
            if parent := items.get((role, model, path)):
                parent.figures.subtract(whole)
                break
    return items


def changes(kind: Kind, before: Sequence[Items], after: Sequence[Items], methods: Methods) -> list[Change]:
    """The largest first, bytes before time. What the sides did not measure alike is left out."""
    measured = [{name for item in run.values() for name in item.figures} for run in (*before, *after)]
    quantities = sorted(filter(methods.are_alike, set.intersection(*measured)))
    times = [name for name in quantities if name != "count" and totals.family(name) not in totals.BYTES]
    whole = max(sum(item.figures[name] for item in run.values() for name in times) for run in before)
    hiccup = _LEAST_SHARE * whole + (totals.HICCUP_NS if kind in ("line", "call") else totals.HICCUP_NS / 4)
    found = []
    for key in dict.fromkeys(key for run in (*after, *before) for key in run):
        old, new = (next((run[key] for run in side if key in run), None) for side in (before, after))
        for name in quantities:
            samples = [
                [max(run[key].figures[name], 0) if key in run else 0 for run in side]
                for side in (before, after)
            ]
            if name in times:
                error = methods.time_error(*samples) if kind in ("line", "call") else 0
                estimate = of_times(samples[0], samples[1], hiccup, error)
            elif name == "count":
                estimate = of_amounts(samples[0], samples[1], 0)
            elif name == "untracked":
                estimate = of_amounts(samples[0], samples[1], 2 * spread_of(max(map(max, samples))))
            else:
                noise = totals.NOISE_BYTES + _LEAST_CHANGE * max(samples[0])
                if name in totals.BYTES:  # on a GPU, every block is seen
                    noise += methods.bytes_error(min(map(max, samples)))
                estimate = of_amounts(samples[0], samples[1], noise)
            if estimate.verdict in ("worse", "better"):
                found.append(Change(kind, _status(old, new), old, new, name, estimate))
    return sorted(
        _without_mere_counts(found, times, whole) if kind == "call" else found,
        key=lambda c: (c.quantity == "count", c.quantity in times, -abs(_difference(c))),
    )


def _status(old: Item | None, new: Item | None) -> Status:
    if old is None or new is None:
        return "added" if new else "removed"
    return "changed" if old.name == new.name else "edited"


def _difference(change: Change) -> int:
    return change.estimate.after - change.estimate.before


def _without_mere_counts(found: list[Change], times: list[str], whole: int) -> list[Change]:
    """How often a cheap function ran is noise: libraries poll and cache."""
    changed = {id(change.item) for change in found if change.quantity != "count"}
    return [
        change
        for change in found
        if id(change.item) in changed or sum(change.item.figures[t] for t in times) > _LEAST_SHARE * whole
    ]


# By role and calling function: what each measured function that it calls allocated.
_Callees = dict[tuple[Role, str | None], dict[str, Counter[str]]]


def _callees(run: Tables) -> _Callees:
    measured = {(function.file, function.name) for function in run.functions}
    found: _Callees = defaultdict(lambda: defaultdict(Counter))
    running = next((function.name for function in run.functions if function.calls == 0), None)
    callers: dict[int | None, str | None] = {None: running}
    for index, node in enumerate(call_tree(run, timeline=False)):
        call = node.call
        caller = callers[index] = callers[node.parent]
        if (call.file, call.name) in measured:
            callers[index] = call.name
            if caller != call.name or call.name == "<module>":
                sizes = {totals.on_device("allocated", name): m.allocated for name, m in call.memory.items()}
                found[node.role, caller][call.name].update(sizes)
    return found


def _without_callers(
    found: list[Change], before: _Callees, after: _Callees, methods: Methods
) -> list[Change]:
    """A line's memory includes its callees'. Drops the changes that other measured lines account for."""
    groups: dict[tuple[Role, str, str], list[Change]] = defaultdict(list)
    for change in found:
        if totals.family(change.quantity) == "allocated":
            groups[change.item.role, change.item.function or "", change.quantity].append(change)
    inherited = set()
    for (role, function, quantity), lines in groups.items():
        rest = [_difference(change) for change in lines]
        old = before[role, next((change.old.function for change in lines if change.old), function)]
        new = after[role, function]
        for callee in sorted({*old, *new}):
            amount = new[callee][quantity] - old[callee][quantity]
            word = re.compile(rf"\b{re.escape(callee.rpartition('.')[2])}\b")
            order = [(not word.search(c.item.name), abs(rest[n] - amount), n) for n, c in enumerate(lines)]
            for *_, n in sorted(order):
                if rest[n] * amount > 0:
                    part = min(rest[n], amount, key=abs)
                    rest[n], amount = rest[n] - part, amount - part
        for change, own in zip(lines, rest, strict=True):
            noise = totals.NOISE_BYTES + _LEAST_CHANGE * abs(_difference(change))
            if quantity in totals.BYTES:
                noise += methods.bytes_error(min(change.estimate.before, change.estimate.after))
            if abs(own) <= noise:
                inherited.add((id(change.item), quantity.partition(":")[2]))
    return [
        change
        for change in found
        if totals.family(change.quantity) not in totals.BYTES
        or (id(change.item), change.quantity.partition(":")[2]) not in inherited
    ]
