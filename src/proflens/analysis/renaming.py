"""Names that mean more to the user than those that the process had: a cell's number, or a test's id.

Only a magic renames a notebook's cells: under `record` or `@profile` they keep the kernel's file names.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any

from msgspec import Struct, structs

from proflens.model.tables import Tables


def with_command(tables: Tables, command: str) -> Tables:
    processes = (structs.replace(p, command=command) if p.role == "main" else p for p in tables.processes)
    return dataclasses.replace(tables, processes=tuple(processes))


def with_files_renamed(tables: Tables, names: Mapping[str, str]) -> Tables:
    def renamed(value: Any) -> Any:
        if isinstance(value, str):
            return names.get(value, value)
        if isinstance(value, tuple):
            items = map(renamed, value)
            return type(value)(*items) if hasattr(value, "_fields") else tuple(items)
        if isinstance(value, Struct):
            return structs.replace(value, **changes(value, value.__struct_fields__))
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            return dataclasses.replace(value, **changes(value, [f.name for f in dataclasses.fields(value)]))
        return value

    def changes(row: object, fields: Any) -> dict[str, Any]:
        values = ((name, getattr(row, name)) for name in fields)
        return {n: renamed(v) for n, v in values if n.endswith("file") or isinstance(v, tuple | Struct)}

    return renamed(tables) if names else tables
