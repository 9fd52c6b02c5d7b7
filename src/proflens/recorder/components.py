"""Components: the quantities that `metrics=` adds to each call and range."""

from __future__ import annotations

from proflens.errors import ProflensError
from proflens.recorder import _native

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable

    Component = str | Callable[[], float]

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
_components: list[Component] = []
_names_and_units: list[tuple[str, str]] = []
failures: dict[str, str] = {}  # why a component could not be read


def parse(given: object) -> list[Component]:
    """Names, comma lists of names, and callables that take nothing and return a number."""
    from proflens.recorder.request import as_list

    parsed: list[Component] = []
    for item in as_list(given):
        if callable(item):
            parsed.append(item)
            continue
        for name in item.lower().replace(",", " ").split() if isinstance(item, str) else [item]:
            if not isinstance(name, str) or (name not in ALIASES and name not in _known()):
                raise _unknown(name)
            parsed += ALIASES.get(name, [name])
    return parsed


def as_set(components: Iterable[Component]) -> int:
    return sum({1 << _position(component) for component in components})


def names_and_units() -> list[tuple[str, str]]:
    return list(_names_and_units)


def _known() -> list[Component]:
    if not _components:
        for name, unit, _, readable in _native.list_metrics():
            _components.append(name)
            _names_and_units.append((name, unit))
            if not readable:
                failures[name] = "this system does not provide it"
    return _components


def _position(component: Component) -> int:
    if component not in _known():
        if len(_components) == _MAX_COMPONENTS:
            raise ProflensError("too many different callables in metrics=; define each once and reuse it")
        name = getattr(component, "__name__", type(component).__name__)
        _components.append(component)
        _names_and_units.append((name, str(getattr(component, "unit", ""))))
        _native.set_custom_metric_reader(_read)
    return _components.index(component)


def _read(position: int) -> float:
    try:
        return float(_components[position]())  # type: ignore[operator]
    except Exception as error:
        failures[_names_and_units[position][0]] = f"it raised {error!r}"
        raise


def _unknown(name: object) -> ProflensError:
    import difflib

    names = [known for known in _known() if isinstance(known, str)]
    near = difflib.get_close_matches(str(name), [*names, *ALIASES], 1)
    hint = f"did you mean {near[0]!r}? " if near else ""
    return ProflensError(f"unknown component {name!r}; {hint}choose from {', '.join(names)}")
