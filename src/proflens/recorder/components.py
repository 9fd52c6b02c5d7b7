"""Components: the quantities that `metrics=` adds to each call and range."""

from __future__ import annotations

from _weakref import ref

from proflens.base import notices
from proflens.base.errors import ProflensError
from proflens.base.options import as_list
from proflens.recorder import interruptions
from proflens.recorder.exclusive import exclusive
from proflens.recorder.extension import native
from proflens.recorder.metadata import notify_all

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from weakref import ReferenceType

_MAX_COMPONENTS = 64
ALIASES = {
    "real_clock": ("wall_clock",),
    "virtual_clock": ("wall_clock",),
    "sys_clock": ("system_clock",),
    "rchar": ("read_char",),
    "wchar": ("written_char",),
    "write_bytes": ("written_bytes",),
    "network_stats": ("network_received", "network_sent"),
}

# The position of a component is its bit in a native set; the user's callables follow the built-in ones.
_names_and_units: list[tuple[str, str]] = []
_built_in: dict[str, int] = {}
_custom: dict[int, ReferenceType[Custom]] = {}
_asked_as: dict[int, tuple[str, str]] = {}  # before a number was added to tell namesakes apart
_unreadable: dict[str, bool] = {}  # and whether anyone has asked for it


class Custom:
    """A user's callable. It holds its position for as long as a request or a Range holds it."""

    def __init__(self, read: Callable[[], float]) -> None:
        self.read = read
        self.position = _take_position(
            getattr(read, "__name__", type(read).__name__), str(getattr(read, "unit", ""))
        )
        _custom[self.position] = ref(self)
        native.set_custom_metric_reader(_read)

    def __reduce__(self) -> tuple[object, ...]:
        return _custom_for, (self.read,)


def parse(given: object) -> list[str | Custom]:
    """Names, comma lists of names, and callables that take nothing and return a number."""
    parsed: list[str | Custom] = []
    for item in as_list(given):
        if isinstance(item, Custom) or callable(item):
            parsed.append(item if isinstance(item, Custom) else _custom_for(item))
            continue
        for name in item.lower().replace(",", " ").split() if isinstance(item, str) else [item]:
            if not isinstance(name, str) or (name not in ALIASES and name not in _positions()):
                raise _unknown(name)
            parsed += ALIASES.get(name, [name])
    return parsed


def as_set(components: Iterable[str | Custom]) -> int:
    bits = 0
    for component in components:
        bits |= 1 << (component.position if isinstance(component, Custom) else _positions()[component])
        if isinstance(component, str) and component in _unreadable:
            _unreadable[component] = True
    return bits


def names_and_units() -> list[tuple[str, str]]:
    return list(_names_and_units)


def unreadable_in_use() -> list[str]:
    return [name for name, asked_for in _unreadable.items() if asked_for]


def _positions() -> dict[str, int]:
    if not _built_in:
        listed = native.list_metrics()
        _names_and_units[: len(listed)] = [(name, unit) for name, unit, _, _ in listed]
        _unreadable.update({name: False for name, _, _, readable in listed if not readable})
        _built_in.update({row[0]: position for position, row in enumerate(listed)})
    return _built_in


@exclusive
def _custom_for(read: Callable[[], float]) -> Custom:
    alive = (reference() for reference in list(_custom.values()))
    return next((custom for custom in alive if custom and custom.read == read), None) or Custom(read)


def _take_position(name: str, unit: str) -> int:
    """A dropped callable's position goes to its namesake, or to another once no recording can hold it."""
    _positions()
    free = [position for position, reference in _custom.items() if reference() is None]
    for position in free:
        if _asked_as[position] == (name, unit):
            return position
    position = len(_names_and_units)
    if free and not native.status()["sessions"]:
        position = free[0]
    if position == _MAX_COMPONENTS:
        raise ProflensError("too many different callables in metrics=; define each once and reuse it")
    _asked_as[position] = name, unit
    taken = {known for at, (known, _) in enumerate(_names_and_units) if at != position}
    names = (name if number == 1 else f"{name}_{number}" for number in range(1, _MAX_COMPONENTS + 2))
    _names_and_units[position : position + 1] = [(next(new for new in names if new not in taken), unit)]
    return position


def _read(position: int) -> float:
    custom = _custom[position]()
    try:
        return float(custom.read() if custom else "nan")
    except Exception as error:
        interruptions.pass_on(error)
        name = _names_and_units[position][0]
        notify_all(notices.COMPONENT_RAISED(name=name, error_type=type(error).__name__), f"component {name}")
        raise


def _unknown(name: object) -> ProflensError:
    import difflib

    names = list(_positions())
    near = difflib.get_close_matches(str(name), [*names, *ALIASES], 1)
    hint = f"did you mean {near[0]!r}? " if near else ""
    return ProflensError(f"unknown component {name!r}; {hint}choose from {', '.join(names)}")
