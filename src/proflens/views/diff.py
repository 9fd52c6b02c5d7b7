"""Two sets of runs side by side: `compare` them once, then ask for `parts` or the JSON `document`."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from proflens.analysis.diff import changes, totals
from proflens.analysis.diff.changes import Change
from proflens.analysis.diff.methods import Methods, methods_of
from proflens.analysis.diff.omitted import with_known_lines
from proflens.analysis.diff.totals import Total
from proflens.analysis.time.stacks import is_sampled
from proflens.base import notices
from proflens.base.errors import ProflensError
from proflens.model.tables import Tables
from proflens.views.document import SCHEMA, SECTIONS
from proflens.views.parts import Code, Column, Heading, Paragraph, Part, Row, Table
from proflens.views.records import Record
from proflens.wording import labels, units

_ROWS = 10  # of each kind; with the next, a pull-request comment stays far below GitHub's 65,536 characters
_ALL_ROWS = 2000
_NAME = 120
_TITLES = {"line": "Lines", "module": "Modules", "call": "Calls", "operator": "Operators"}
_REMEDIES = {
    "peak": "record it with the measure `memory`",
    "allocated": "record it with the measure `memory`",
    "time": "a memory snapshot has no time",
    "step_time": "no training step was found in it",
    "gpu_time": "it has no GPU kernels",
}


class Side(NamedTuple):
    name: str
    runs: Sequence[Tables]


class Comparison(NamedTuple):
    before: Side
    after: Side
    totals: list[Total]
    changes: list[Change]
    notices: list[str]
    methods: Methods

    @property
    def failed(self) -> list[Total]:
        return [total for total in self.totals if total.outcome == "failed"]


def compare(before: Side, after: Side, limits: dict[str, float]) -> Comparison:
    """Raises where a gate in `limits` cannot be judged."""
    methods = methods_of([*before.runs, *after.runs])
    found = totals.compare_totals(before.runs, after.runs, limits, methods)
    if limits:
        _check_gates(before, after, found, limits)

    def changed(kind: changes.Kind, read: Callable[[Tables], changes.Items]) -> list[Change]:
        return changes.changes(kind, list(map(read, before.runs)), list(map(read, after.runs)), methods)

    runs = with_known_lines([*before.runs, *after.runs])
    old, new = runs[: len(before.runs)], runs[len(before.runs) :]
    rows = [
        *changes.line_changes(old, new, methods),
        *changed("module", lambda run: changes.module_items(SECTIONS["modules"](run))),
        *changes.call_changes(old, new, methods),
    ]
    if all(run.operators for run in runs):  # else a side did not record them, and none was added or removed
        rows += changed("operator", changes.operator_items)
    return Comparison(before, after, found, rows, list(_notices(before, after, found, methods)), methods)


def _check_gates(before: Side, after: Side, found: list[Total], limits: dict[str, float]) -> None:
    for side in (before, after):
        if flaw := _flaw(side):
            raise ProflensError(f"cannot gate on {side.name}: {flaw}")
    for gate in limits:
        gated = [total for total in found if totals.family(total.quantity) == gate]
        for total in gated or [Total(gate, None, None)]:
            if total.is_unlike:
                raise ProflensError(
                    f"cannot gate on {total.quantity}: {_unlikeness(before, after)}; "
                    "record both sides with the same --measure, such as exact"
                )
            if total.estimate is None:
                name = (before if total.before is None else after).name
                remedy = _REMEDIES.get(total.quantity, "it did not use that device")
                raise ProflensError(f"cannot gate on {total.quantity}: {name} did not measure it; {remedy}")


def _flaw(side: Side) -> str | None:
    """A run that stopped early is small and quick, and would pass any gate."""
    mains = [process for run in side.runs for process in run.processes if process.role == "main"]
    # Some programs end with `os._exit(0)` to skip a slow shutdown.
    if not all(process.complete or process.ending == "exit" for process in mains):
        return "it is incomplete, so its figures are too low"
    if status := next((process.exit_status for process in mains if process.exit_status), None):
        return f"its program failed with exit status {status}"
    return None


def _unlikeness(before: Side, after: Side) -> str:
    for side in (before, after):
        if len(set(map(is_sampled, side.runs))) > 1:
            return f"only some runs in {side.name} were sampled"
    sampled, traced = (before, after) if is_sampled(before.runs[0]) else (after, before)
    return f"{sampled.name} was sampled and {traced.name} was traced"


def _notices(before: Side, after: Side, found: list[Total], methods: Methods) -> Iterator[str]:
    if methods.mixed:
        names = (total.quantity for total in found if total.is_unlike)
        left_out = labels.joined(*names, "the times and RAM of lines, calls and modules")
        yield notices.SIDES_UNLIKE(cause=_unlikeness(before, after), figures=left_out)
    for side in (before, after):
        if flaw := _flaw(side):
            yield notices.FLAWED_SIDE(side=side.name, flaw=flaw)
    facts: dict[str, Callable[[Tables], Iterable[str]]] = {
        "sources": lambda run: {process.origin for process in run.processes},
        "measures": lambda run: {name for process in run.processes for name in process.measures},
        "Python versions": lambda run: {process.python for process in run.processes if process.python},
        "numbers of steps": lambda run: {str(sum(row.count for row in run.steps))} if run.steps else set(),
    }
    for what, read in facts.items():
        old, new = (
            ", ".join(sorted({v for run in side.runs for v in read(run)})) for side in (before, after)
        )
        if old and new and old != new and not (what == "measures" and methods.mixed):
            yield notices.SIDES_DIFFER(what=what, before=old, after=new)


def document(comparison: Comparison) -> dict[str, Any]:
    """The report of `proflens diff`. A figure is `null` on a side that lacks it.

    - `runs`: how many `before` and `after`
    - `failed`: the totals that are over their limit
    - `totals`: each with `before`, `after` and `verdict`; `low` and `high`, the bounds of the difference;
      `base`, which percentages are of; `limit`, as a fraction; and `gate`: `passed`, `failed` or `cannot
      tell`
    - `changes`: `before`, `after` and `verdict` of each `quantity` that changed (`allocated`, `rise`,
      `untracked`, `time`, `forward`, `backward`, `count`); its `kind` (`line`, `module`, `call`, `operator`),
      `name` and `function`; its `status` (`changed`, `edited`, `added`, `removed`); `name_before` and
      `line_before`
    """
    return {
        "schema": SCHEMA,
        "runs": {"before": len(comparison.before.runs), "after": len(comparison.after.runs)},
        "failed": [total.quantity for total in comparison.failed],
        "notices": comparison.notices,
        "totals": {total.quantity: _total_record(total) for total in comparison.totals},
        "changes": [_change_record(change) for change in comparison.changes],
    }


def _total_record(total: Total) -> Record:
    estimate = total.estimate
    return {
        "before": total.before,
        "after": total.after,
        "verdict": estimate.verdict if estimate else "cannot tell",
        "low": estimate and round(estimate.low),
        "high": estimate and round(estimate.high),
        "base": estimate and total.base,
        "limit": total.limit,
        "gate": total.outcome,
    }


def _change_record(change: Change) -> Record:
    item, estimate = change.item, change.estimate
    return {
        "kind": change.kind,
        "name": item.name,
        "file": item.file,
        "line": item.line,
        "quantity": change.quantity,
        "before": change.old and estimate.before,
        "after": change.new and estimate.after,
        "verdict": estimate.verdict,
        "status": change.status,
        "role": item.role,
        "function": item.function,
        "name_before": change.old and change.old.name,
        "line_before": change.old and change.old.line,
    }


def parts(comparison: Comparison, in_full: bool = False) -> Iterator[Part]:
    """`in_full` is for a format that can page long tables, and has room for more columns."""
    limit = _ALL_ROWS if in_full else _ROWS
    before, after = (
        side.name + (f" ({len(side.runs)} runs)" if side.runs[1:] else "") for side in comparison[:2]
    )
    yield Heading(_headline(comparison), f"from {before} to {after}")
    if comparison.totals:
        yield _totals_table(comparison.totals, in_full)
    yield from (Paragraph(note, "faint") for note in _notes(comparison.totals))
    for kind, title in _TITLES.items():
        if rows := [change for change in comparison.changes if change.kind == kind]:
            yield Heading(title, "where the change arises; callers are left out" if kind == "line" else "")
            yield _changes_table(rows[:limit], in_full)
            if more := len(rows[limit:]):
                yield Paragraph(f"... and {more:,} more: `--format json`", "faint")
    if not comparison.methods.mixed:
        yield from _unchanged(comparison)
    yield from (Paragraph(notice, "warning", quotes=()) for notice in comparison.notices)


def _unchanged(comparison: Comparison) -> Iterator[Part]:
    if not comparison.changes:
        yield Paragraph("No line, module, call or operator changed by more than noise.")
    elif functions := _unchanged_functions(comparison):
        rest = f" and {len(functions) - _ROWS:,} more" if functions[_ROWS:] else ""
        yield Paragraph(f"Unchanged: {', '.join(functions[:_ROWS])}{rest}.", "faint", quotes=())


def _unchanged_functions(comparison: Comparison) -> list[str]:
    old, new = ({function.name for function in side.runs[0].functions} for side in comparison[:2])
    changed = {name for change in comparison.changes for name in (change.item.function, change.item.name)}
    return sorted(labels.function_name(name) for name in (old & new) - changed if not name.endswith(">"))


def _headline(comparison: Comparison) -> str:
    if comparison.failed:
        return f"Failed: {', '.join(total.quantity for total in comparison.failed)} rose over the limit"
    phrases = []
    for verdict in ("worse", "better"):
        if names := [t.quantity for t in comparison.totals if t.estimate and t.estimate.verdict == verdict]:
            phrases.append(f"{verdict} in {', '.join(names)}")
    text = "; ".join(phrases) or "no clear change in the totals"
    gated = any(total.limit is not None for total in comparison.totals)
    return f"No gate failed: {text}" if gated else text[0].upper() + text[1:]


def _notes(found: list[Total]) -> Iterator[str]:
    for total in found:
        if total.estimate and total.estimate.verdict != "same":
            if (held := total.estimate.before - total.base) > 0.01 * total.base:
                yield f"The peak's percentage leaves out {units.size(held)} that imports hold."
            if total.quantity == "time" and total.estimate.verdict == "cannot tell":
                yield "A folder of repeated runs on each side narrows the interval of time."


def _written(quantity: str, value: float | None) -> str | None:
    if value is None:
        return None
    if totals.family(quantity) in totals.BYTES:
        return units.size(value)
    return units.count(round(value)) if quantity == "count" else units.duration(value)


def _totals_table(found: list[Total], in_full: bool) -> Table:
    columns = [Column("Total", "label"), Column("Before", "figure"), Column("After", "figure")]
    columns += [
        Column("Change", "figure"),
        Column("Of", "figure"),
        Column("Verdict", "label"),
        Column("Gate", "label"),
    ]
    rows = []
    for total in found:
        name, estimate, change = total.quantity, total.estimate, None
        if estimate and total.base:
            places = int(totals.family(name) in totals.BYTES)
            bounds = (f"{bound / total.base:+z.{places}%}" for bound in (estimate.low, estimate.high))
            change = " to ".join(dict.fromkeys(bounds))
        figures = (_written(name, value) for value in (total.before, total.after))
        gate = total.outcome and f"{100 * (total.limit or 0):g}%: {total.outcome}"
        absence = "measured differently" if total.is_unlike else "not measured"
        base = _written(name, total.base) if in_full and change else None
        cells = [name, *figures, change, base, estimate.verdict if estimate else absence, gate]
        rows.append(Row(cells, "warning" if total.outcome == "failed" else "plain"))
    return Table(columns, rows).measured()


def _changes_table(rows: Sequence[Change], in_full: bool) -> Table:
    lines = rows[0].kind == "line"
    columns = [
        Column("What", "label"),
        Column("Before", "figure", spare=2),
        Column("After", "figure", spare=2),
    ]
    columns += [Column("Change", "figure"), Column("Status", "label", spare=1), Column("Where", "place")]
    columns += [Column("Source", "code") if lines else Column("Name", "name"), Column("Was", "code", spare=1)]
    table = []
    items = [id(change.item) for change in rows]
    previous = None
    for change in sorted(rows, key=lambda change: items.index(id(change.item))):
        item, estimate, name = change.item, change.estimate, change.quantity
        text = item.name if len(item.name) <= _NAME else f"{item.name[: _NAME - 3]}..."
        difference = estimate.after - estimate.before
        status = labels.joined(
            None if change.status == "changed" else change.status, None if item.role == "main" else item.role
        )
        cells = [
            name,
            _written(name, estimate.before if change.old else None),
            _written(name, estimate.after if change.new else None),
            f"{'+' * (difference > 0)}{_written(name, difference)}",
            status or None,
            labels.place(item.file, item.line),
            Code([text], 0) if lines else labels.function_name(text),
            Code.alone(change.old.name)
            if in_full and lines and change.old and change.old.name != item.name
            else None,
        ]
        table.append(Row([*cells[:4], *[None] * 4] if item is previous else cells))
        previous = item
    return Table(columns, table).measured()
