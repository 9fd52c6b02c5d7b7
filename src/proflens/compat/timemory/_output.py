"""What `finalize` prints and writes."""

import json
import os
import sys
import time
from collections.abc import Iterator
from xml.sax.saxutils import quoteattr

from proflens.compat.timemory import _serialize, _table
from proflens.compat.timemory._components import Component
from proflens.compat.timemory._entries import Entry
from proflens.compat.timemory._graphs import Graphs
from proflens.compat.timemory._settings import settings
from proflens.errors import ProflensError
from proflens.files import replace_whole


def write_all(graphs: Graphs) -> None:
    """A table that cannot be written to its file is printed instead."""
    graphs = {component: entries for component, entries in graphs.items() if entries}
    if not settings.auto_output or not graphs:
        return
    folder = os.path.join(settings.output_path, time.strftime(settings.time_format) * settings.time_output)
    stem = os.path.join(folder, settings.output_prefix)
    for component, entries in graphs.items():
        text = _table.table(component, entries)
        files = _files(component, entries, text) if settings.file_output else ()
        written = [
            _write(component.label, stem + component.label + suffix, content) for suffix, content in files
        ]
        if settings.cout_output or not all(written):
            _print(text)
        if settings.dart_output and settings.dart_type in ("", component.label, component.name):
            _print("\n".join(_dart(component, entries)))
    if settings.file_output:
        metadata = {"command": sys.argv, "pid": os.getpid(), "settings": vars(settings)}
        _write("metadata", f"{stem}metadata.json", {"timemory": {"metadata": metadata}})


def _files(component: Component, entries: list[Entry], text: str) -> Iterator[tuple[str, object]]:
    if settings.text_output:
        yield ".txt", text
    for suffix, hierarchy, wanted in (
        (".json", False, settings.json_output),
        (".tree.json", True, settings.tree_output),
    ):
        if wanted:
            yield (
                suffix,
                {"timemory": {component.key: _serialize.of_component(component, entries, hierarchy)}},
            )


def _write(label: str, path: str, content: object) -> bool:
    try:
        text = content if isinstance(content, str) else json.dumps(content)
        os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
        with replace_whole(path) as stream:
            stream.write(text.encode())
    except (OSError, ProflensError, RecursionError) as error:
        cause = "the tree is too deep for JSON" if isinstance(error, RecursionError) else error
        message = error if isinstance(error, ProflensError) else f"cannot write {path}: {cause}"
        print(f"proflens: {message}", file=sys.stderr)
        return False
    _print(f"[{label}]|0> Outputting '{path}'...")
    return True


def _print(text: str) -> None:
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    if sys.stdout and not sys.stdout.closed:
        print(text.encode(encoding, "backslashreplace").decode(encoding))


def _dart(component: Component, entries: list[Entry]) -> Iterator[str]:
    """The lines that CTest scrapes."""
    unit, size = component.unit
    path: list[str] = []
    for entry in entries[: settings.dart_count or None]:
        path[entry.depth :] = [_table.printable(entry.label)]
        parts = [component.label] if settings.dart_label else [component.label.upper(), "/".join(path)]
        name = quoteattr("//".join(parts + [unit] * (unit not in ("", "%"))))
        value = f"{entry.total / size:.{component.setting('precision')}g}"
        yield f'<DartMeasurement type="numeric/double" name={name}>{value}</DartMeasurement>'
