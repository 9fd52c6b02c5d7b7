"""The built-in components, from the recorder's list."""

from collections.abc import Iterator

from proflens.recorder import _native
from proflens.recorder.components import ALIASES
from reference.source import in_code


def page() -> Iterator[str]:
    yield "# Components"
    yield (
        "These describe the whole process, except for `thread_*`, and for `network_*`, which count all "
        "processes. For their use, see docs/measures.md#components."
    )
    by_unit: dict[str, list[str]] = {}
    for name, unit, meaning, _ in _native.list_metrics():
        aliases = [alias for alias, names in ALIASES.items() if name in names]
        by_unit.setdefault(unit, []).append(f"- {in_code([name, *aliases])}: {meaning}")
    for unit, entries in by_unit.items():
        yield from (f"Unit `{unit}`:", "\n".join(entries))
