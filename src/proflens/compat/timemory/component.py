"""Each component as a name (`component.wall_clock`) and as a class of its own (`component.WallClock`)."""

from collections.abc import Callable
from enum import StrEnum
from typing import Any, ClassVar

from proflens.compat.timemory._components import catalogue
from proflens.compat.timemory._recording import Region, can_record, recording
from proflens.compat.timemory._warn import warn_once
from proflens.compat.timemory._wrapped import SIZE_COMPONENTS
from proflens.recorder import components
from proflens.recorder.extension import native

_NAMES = [*(name for name in catalogue() if name not in SIZE_COMPONENTS), *components.ALIASES]

id: Any = StrEnum("id", _NAMES)  # type: ignore[misc]


class _Standalone:
    """Adds up its laps. Between `push` and `pop`, each lap is also recorded under its key."""

    _name: ClassVar[str]
    available = True

    def __init__(self, key: str = "") -> None:
        self._key = str(key)
        self._stopwatch: Callable[[], list[tuple[str, float, float]]] | None = None
        self._region: Region | None = None
        self._pushed = False
        self.reset()

    def reset(self) -> None:
        self._laps, self._sum, self._weight = 0, 0.0, 0.0

    def push(self) -> None:
        self._pushed = True

    def pop(self) -> None:
        self._pushed = False

    def start(self) -> None:
        if self._stopwatch is None:
            self._region = recording.open(self._key, (self._name,)) if can_record() and self._pushed else None
            self._stopwatch = native.Adapter.start_stopwatch(components.as_set([self._name]))

    def stop(self) -> None:
        if self._stopwatch is None:
            return warn_once(f"{type(self).__name__}.stop() found nothing open, and did nothing")
        for _, value, weight in self._stopwatch():
            self._laps += 1
            self._sum += value * (weight or 1)
            self._weight += weight
        if self._region:
            recording.close(self._region)
        self._stopwatch = self._region = None

    def get(self) -> float:
        """In display units."""
        return self._sum / (self._weight or 1) / catalogue()[self._name].unit[1]

    def laps(self) -> int:
        return self._laps

    @classmethod
    def label(cls) -> str:
        return catalogue()[cls._name].label

    @classmethod
    def description(cls) -> str:
        return catalogue()[cls._name].description

    @classmethod
    def display_unit(cls) -> str:
        return catalogue()[cls._name].unit[0]

    def __repr__(self) -> str:
        figure = catalogue()[self._name].format(self.get())
        return f">>> {self._key} : {figure} {self.display_unit()} {self.label()} [laps: {self._laps}]"


def _class_name(name: str) -> str:
    return name.title().replace("_", "")


_MEMBERS: dict[str, Any] = {name: id[name] for name in _NAMES} | {
    _class_name(name): type(_class_name(name), (_Standalone,), {"_name": parts[0], "__module__": __name__})
    for name in _NAMES
    if len(parts := components.ALIASES.get(name, (name,))) == 1
}
globals().update(_MEMBERS)
__all__ = list(_MEMBERS)


def __getattr__(name: str) -> Any:
    raise AttributeError(f"unknown component {name!r}; choose from {', '.join(catalogue())}")
