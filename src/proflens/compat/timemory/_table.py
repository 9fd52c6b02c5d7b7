"""timemory's text table, which its users' scripts read by its borders and headings."""

from proflens.compat.timemory._components import Component
from proflens.compat.timemory._settings import settings
from proflens.exporters.timemory_tree import Entry

_HEADINGS = {"variance": "VAR", "self": "% SELF"}
_STATISTICS = ("min", "max", "variance", "stddev")
_COLUMNS = ("count", "depth", "metric", "units", "sum", "mean", *_STATISTICS, "self")


def table(component: Component, entries: list[Entry]) -> str:
    shown = [
        column
        for column in _COLUMNS
        if getattr(settings, f"print_{column}") and (settings.print_stats or column not in _STATISTICS)
    ]
    headings = ["LABEL", *(_HEADINGS.get(column, column.upper()) for column in shown)]
    rows = [[_label(entry), *map(_cells(component, entry).__getitem__, shown)] for entry in entries]
    widths = [
        max(component.setting("width"), *map(len, column)) for column in zip(headings, *rows, strict=True)
    ]
    inner = sum(widths) + 3 * len(widths) - 1

    def line(cells: list[str], alignments: str) -> str:
        padded = (
            f"{cell:{side}{width}}" for cell, side, width in zip(cells, alignments, widths, strict=True)
        )
        return f"| {' | '.join(padded)} |"

    rule = f"|{'-' * inner}|"
    alignments = "<" + "".join("<" if column in ("metric", "units") else ">" for column in shown)
    lines = [rule, f"|{component.description.upper():^{inner}}|", rule, line(headings, "^" * len(widths))]
    lines += [f"|{'|'.join('-' * (width + 2) for width in widths)}|"]
    return "\n".join([*lines, *(line(row, alignments) for row in rows), rule, ""])


def printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def _label(entry: Entry) -> str:
    """A label that is too long keeps its end, where a traced line has its place."""
    label, limit = printable(entry.prefix), max(settings.max_width, 16)
    return label if len(label) <= limit else f"{label[: limit // 2 - 3]}...{label[-(limit // 2) :]}"


def _cells(component: Component, entry: Entry) -> dict[str, str]:
    unit, size = component.unit
    stats = entry.stats(size)
    stats["variance"] = stats["stddev"] and stats["stddev"] ** 2
    cells = {name: "" if value is None else component.format(value) for name, value in stats.items()}
    own = entry.exclusive
    cells["self"] = f"{100 * own / entry.total:.1f}" if own is not None and entry.total else ""
    return cells | {
        "count": str(entry.laps),
        "depth": str(entry.depth),
        "metric": component.label,
        "units": unit,
    }
