"""A table in a terminal: which columns fit, and how long cells give way."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Any

from rich.cells import cell_len, set_cell_size
from rich.text import Text

from proflens.reporters.escaping import visible
from proflens.reporters.text.colours import TONES, Painter
from proflens.views.parts import Code, Column, Row, Table

# The widths below which a column is of little use, and at which it is comfortable.
_LEAST = {"name": 26, "place": 16, "code": 24}
_COMFORTABLE = {"name": 44, "place": 32, "code": 64}
_ESSENTIAL = 7  # a column that is less spare than this may squeeze the others to their least
_TIGHT_CODE = 48  # below this width, indentation shrinks


@dataclass
class _Slot:
    column: Column
    values: Sequence[Any]
    texts: list[str]
    title: str
    wanted: int
    width: int = 0

    def room(self, limits: dict[str, int]) -> int:
        return min(self.wanted, limits.get(self.column.kind, self.wanted))


class TableWriter:
    def __init__(self, painter: Painter, width: int, encoding: str, ascii_only: bool) -> None:
        self._painter, self._width = painter, width
        self._encoding = encoding
        self._ellipsis = "..." if ascii_only else "…"
        self.left_out: dict[str, int] = {}  # titles, and how spare they are

    def lines(self, table: Table) -> Iterator[str]:
        table = table.measured()
        if not table.columns:
            return
        slots = [self._slot(table, index) for index in range(len(table.columns))]
        essential = [slot for slot in slots if slot.column.lists or slot.column.spare < _ESSENTIAL]
        if _needed(essential, _COMFORTABLE) > self._width:
            slots = [_first_items(slot) if slot.column.lists else slot for slot in slots]
        for number, group in enumerate(self._split(self._without_spares(slots))):
            if number:
                yield ""
            yield from self._draw(group, table.rows)

    def _slot(self, table: Table, index: int) -> _Slot:
        column = table.columns[index]
        values = [row.cells[index] for row in table.rows]
        texts = [visible(column.write(value), self._encoding) for value in values]
        depths = [2 * row.depth * (column.kind == "name") for row in table.rows]
        widest = max(cell_len(text) + depth for text, depth in zip(texts, depths, strict=True))
        title = visible(column.title, self._encoding)
        # A title that is much wider than its figures goes on two lines.
        if column.numeric and len(title) > max(widest, 9):
            title = _in_two(title)
        return _Slot(column, values, texts, title, max(widest, *map(cell_len, title.split("\n"))))

    def _without_spares(self, slots: list[_Slot]) -> list[_Slot]:
        slots = list(slots)
        for slot in sorted(slots, key=lambda slot: slot.column.spare)[::-1]:
            limits = _LEAST if slot.column.spare < _ESSENTIAL else _COMFORTABLE
            if not slot.column.spare or _needed(slots, limits) <= self._width:
                break
            slots = [other for other in slots if other is not slot]
            self.left_out[slot.column.title] = slot.column.spare
        return slots

    def _split(self, slots: list[_Slot]) -> list[list[_Slot]]:
        """Figures that do not fit go into further tables, each with the columns that name the rows."""
        naming = [slot for slot in slots if not slot.column.numeric or slot.column.title == "Line"]
        groups: list[list[_Slot]] = [[]]
        for slot in slots:
            if all(slot is not other for other in naming):
                if groups[-1] and _needed([*naming, *groups[-1], slot], _LEAST) > self._width:
                    groups.append([])
                groups[-1].append(slot)
        return [[slot for slot in slots if any(slot is s for s in (*naming, *group))] for group in groups]

    def _share_out(self, slots: list[_Slot]) -> int:
        """Sets the widths, and returns the gap between columns."""
        width = self._width
        gap = 2 if _needed(slots, _COMFORTABLE) + len(slots) <= width else 1
        for slot in slots:
            slot.width = slot.room(_LEAST)
        free = width - _needed(slots, _LEAST) - (gap - 1) * (len(slots) - 1)
        while free < 0:
            max(slots, key=lambda slot: slot.width).width -= 1
            free += 1
        for limits in (_COMFORTABLE, {}):
            while free and (short := [slot for slot in slots if slot.width < slot.room(limits)]):
                min(short, key=lambda slot: slot.width).width += 1
                free -= 1
        return gap

    def _draw(self, slots: list[_Slot], rows: Sequence[Row]) -> Iterator[str]:
        """Every cell is padded to its width, so a line is their join. Rich's tables are far slower."""
        gap, deepest = " " * self._share_out(slots), max(row.depth for row in rows)
        blanks = [" " * slot.width for slot in slots]

        def joined(cells: list[list[str]]) -> Iterator[str]:
            for pieces in zip_longest(*cells, fillvalue=""):
                yield gap.join(piece or blank for piece, blank in zip(pieces, blanks, strict=True))

        if any(slot.title for slot in slots):
            height = max(slot.title.count("\n") for slot in slots)
            titles = ("\n" * (height - slot.title.count("\n")) + slot.title for slot in slots)
            yield from joined(
                [
                    [self._padded(slot, line, "dim") for line in title.split("\n")]
                    for slot, title in zip(slots, titles, strict=True)
                ]
            )
        for index, row in enumerate(rows):
            yield from joined([self._cell(slot, index, row, deepest) for slot in slots])

    def _padded(self, slot: _Slot, plain: str, style: str) -> str:
        room = slot.width - cell_len(plain)
        text = self._painter.plain(plain if room >= 0 else set_cell_size(plain, slot.width), style)
        return " " * room + text if slot.column.numeric else text + " " * room

    def _cell(self, slot: _Slot, index: int, row: Row, deepest: int) -> list[str]:
        column, value = slot.column, slot.values[index]
        if column.numeric:
            small = column.kind in ("size", "change") and value is not None and abs(value) < 1024
            hot = row.tone == "strong" and column.kind == "share"
            return [
                self._padded(
                    slot, slot.texts[index], "bold red" if hot else "dim" if small else TONES[row.tone]
                )
            ]
        lines = self._fitted(slot, index, row, deepest)
        return [self._painter.text(line) + " " * (slot.width - line.cell_len) for line in lines]

    def _fitted(self, slot: _Slot, index: int, row: Row, deepest: int) -> list[Text]:
        column, value, plain = slot.column, slot.values[index], slot.texts[index]
        if column.kind == "place" and cell_len(plain) > slot.width:
            while cell_len(plain) > max(slot.width - len(self._ellipsis), 0):
                plain = plain[1:]
            return [Text(self._ellipsis + plain, TONES[row.tone])]
        if column.kind == "name" and plain:
            plain = _indent(row.depth, deepest, slot) + plain
        text = Text(plain, TONES[row.tone])
        if isinstance(value, Code) and self._painter.has_colour:
            text = self._painter.highlighted(value)
            text.stylize("dim" if row.tone == "faint" else "")
        if isinstance(value, Code) and slot.width < min(slot.wanted, _TIGHT_CODE):
            indent = len(plain) - len(plain.lstrip())
            text = text[indent * 3 // 4 :]  # one space a level
        if text.cell_len <= slot.width:
            return [text]
        if column.clip or row.tone == "faint":
            return [self._clipped(text, slot.width)]
        if column.height == 1:
            tail = Text.assemble(self._ellipsis, text[-(slot.width // 3) :])
            text.truncate(max(slot.width - tail.cell_len, 0), overflow="crop")
            return [text + tail]
        return self._wrapped(text, slot.width, column.height)

    def _wrapped(self, text: Text, width: int, height: int) -> list[Text]:
        """With a hanging indent, breaking after a space or a bracket where one is near."""
        indent = len(text.plain) - len(text.plain.lstrip())
        margin = min(indent, width // 3)
        text = text[indent:]
        lines: list[Text] = []
        while text.plain:
            lead = " " * (margin + 2 * bool(lines))
            room = max(width - len(lead), 1)
            if text.cell_len <= room or len(lines) == height - 1:
                return [*lines, Text.assemble(lead, self._clipped(text, room))]
            end = room
            while end > 1 and cell_len(text.plain[:end]) > room:
                end -= 1
            breaks = [text.plain.rfind(" ", 0, end + 1), *(text.plain.rfind(c, 0, end) + 1 for c in "([,")]
            dotted = text.plain.rfind(".", 0, end)
            end = next((at for at in (max(breaks), dotted) if at > room // 3), end)
            lines.append(Text.assemble(lead, text[:end]))
            text = text[len(text.plain) - len(text.plain[end:].lstrip()) :]
        return lines

    def _clipped(self, text: Text, width: int) -> Text:
        if text.cell_len > width:
            text.truncate(max(width - len(self._ellipsis), 0), overflow="crop")
            text.append(self._ellipsis)
        return text


def _first_items(slot: _Slot) -> _Slot:
    texts = [text.partition(", ")[0] for text in slot.texts]
    return replace(slot, texts=texts, wanted=max(map(cell_len, (slot.title, *texts))))


def _needed(slots: Sequence[_Slot], limits: dict[str, int]) -> int:
    return sum(slot.room(limits) for slot in slots) + len(slots) - 1


def _in_two(title: str) -> str:
    breaks = [n + 1 for n, character in enumerate(title) if character in " _"]
    at = min(breaks, key=lambda n: abs(2 * n - len(title)), default=0)
    return f"{title[:at].rstrip()}\n{title[at:]}" if at else title


def _indent(depth: int, deepest: int, slot: _Slot) -> str:
    """Two spaces a level, or one; past the room that the names leave, the depth is written out."""
    room = slot.width if slot.wanted <= slot.width else slot.width // 2
    step = 2 if 2 * deepest <= room else 1
    return " " * (step * depth) if step * depth <= room else f"{depth}> ".rjust(room + 2)
