"""Columns that several tables share."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from proflens.analysis.memory.peaks import device_order
from proflens.model.rows import Line, Memory
from proflens.views.parts import Column
from proflens.wording.labels import device_name

_SMALL_BYTES = 64 * 1024
_RESIDENT_BYTES = 4 * 2**20  # less is within what the kernel's pages and a tick can tell


class MemoryColumns:
    """For the devices that some rows used."""

    def __init__(
        self, memories: Iterable[Mapping[str, Memory]], *, rise_only: bool = False, net_spare: int = 1
    ) -> None:
        rises: dict[str, int] = {}
        for memory in memories:
            for device, figures in memory.items():
                if device == "cpu" or figures.allocated or figures.net:
                    rises[device] = max(rises.get(device, 0), figures.rise, -figures.net)
        gpus = sorted(rises.keys() - {"cpu"}, key=device_order)
        foremost = max(gpus, key=rises.__getitem__, default="cpu")
        self._fields: list[tuple[str, str]] = []
        self.columns: list[Column] = []
        for device in sorted(rises, key=device_order):
            label = device_name(device)
            behind = 0 if device == foremost else 1 if device == "cpu" else 5
            if rises[device] < _SMALL_BYTES:
                behind += 7  # room for the source is worth more
            columns = {
                "rise": Column(f"{label} rise", "size", spare=behind),
                "net": Column(f"{label} net", "change", spare=behind + net_spare),
                "peak": Column(f"{label} peak", "size", spare=behind + 10),
                "reserved_peak": Column(f"{label} reserved", "size", spare=behind + 11),
                "allocated": Column(f"{label} alloc", "size", spare=behind + 12),
            }
            for field in ("rise",) if rise_only else columns:
                self._fields.append((device, field))
                self.columns.append(columns[field])

    def cells(self, memory: Mapping[str, Memory]) -> list[int | None]:
        return [
            getattr(memory[device], field) if device in memory else None for device, field in self._fields
        ]


class LineMemoryColumns:
    """The resident size comes first. Beside it, the other figures of RAM say that they are requests."""

    def __init__(self, lines: Iterable[Line], *, rise_only: bool = False) -> None:
        lines = list(lines)
        self._requested = MemoryColumns((line.memory for line in lines), rise_only=rise_only)
        self.columns = self._requested.columns
        changes = [max(line.resident.rise, -line.resident.net) for line in lines if line.resident]
        self.has_resident = max(changes, default=0) >= _RESIDENT_BYTES
        self._fields = () if not self.has_resident else ("rise",) if rise_only else ("rise", "net")
        if not self.has_resident:
            return
        behind = int(any(not column.title.startswith("RAM") for column in self.columns))
        resident = [
            Column("Resident rise", "size", spare=behind),
            Column("Resident net", "change", spare=behind + 2),
        ]
        self.columns = [*resident[: len(self._fields)], *map(_as_requested, self.columns)]

    def cells(self, line: Line | None) -> list[int | None]:
        resident = [getattr(line and line.resident, field, None) for field in self._fields]
        return [*resident, *self._requested.cells(line.memory if line else {})]


def _as_requested(column: Column) -> Column:
    device, _, figure = column.title.partition(" ")
    if device != "RAM":
        return column
    return replace(
        column,
        title=f"Requested {'in all' if figure == 'alloc' else figure}",
        spare=column.spare + 1 + 2 * (figure != "rise"),
    )


def fraction(part: int | None, whole: int | None) -> float | None:
    return None if part is None or not whole else min(part / whole, 1.0)
