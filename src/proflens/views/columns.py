"""Columns that several tables share."""

from collections.abc import Iterable, Mapping

from proflens.analysis.memory.peaks import device_order
from proflens.model.rows import Memory
from proflens.views.parts import Column
from proflens.wording.labels import device_name

_SMALL_BYTES = 64 * 1024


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


def fraction(part: int | None, whole: int | None) -> float | None:
    return None if part is None or not whole else min(part / whole, 1.0)
