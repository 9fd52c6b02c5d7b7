"""What `finalize` prints and writes."""

import json
import os
import sys
import time
from collections.abc import Iterator
from xml.sax.saxutils import escape, quoteattr

from proflens.base import commands
from proflens.base.errors import ProflensError
from proflens.base.files import replace_whole
from proflens.compat.timemory import _difference, _plot, _serialize, _table
from proflens.compat.timemory._components import Component
from proflens.compat.timemory._graphs import Graphs
from proflens.compat.timemory._settings import settings
from proflens.compat.timemory._warn import warn_once
from proflens.exporters.timemory_tree import Data, Entry, as_json


def write_all(graphs: Graphs) -> None:
    """A table that cannot be written to its file is printed instead."""
    graphs = {component: entries for component, entries in graphs.items() if entries}
    if not settings.auto_output or not graphs:
        return
    folder = os.path.join(settings.output_path, time.strftime(settings.time_format) * settings.time_output)
    stem = os.path.join(folder, settings.output_prefix)
    for component, entries in graphs.items():
        text = _table.table(component, entries)
        files = list(_files(component, entries, text)) if settings.file_output else []
        if settings.file_output and settings.diff_output:  # before the earlier run's file is replaced
            files += _difference_files(component, entries)
        written = [
            _write(component.label, stem + component.label + suffix, content) for suffix, content in files
        ]
        if settings.cout_output or not all(written):
            _print(text)
        if settings.dart_output and settings.dart_type in ("", component.label, component.name):
            _print("\n".join(_dart(component, entries)))
        if settings.file_output and settings.plot_output:
            _write_plot(component, entries, f"{stem}{component.label}.png")
    if settings.file_output:
        command = commands.shown_words([sys.executable, *sys.argv], commands.is_private_kept())[1:]
        metadata = {"command": command, "pid": os.getpid(), "settings": vars(settings)}
        _write("metadata", f"{stem}metadata.json", _json({"timemory": {"metadata": metadata}}))


def _files(component: Component, entries: list[Entry], text: str) -> Iterator[tuple[str, bytes]]:
    def document(hierarchy: bool) -> Data:
        return {"timemory": {component.key: _serialize.of_component(component, entries, hierarchy)}}

    if settings.text_output:
        yield ".txt", text.encode()
    if settings.json_output:
        yield ".json", _json(document(hierarchy=False))
    if settings.tree_output:
        yield ".tree.json", as_json(document(hierarchy=True), _json)


def _json(value: object) -> bytes:
    return json.dumps(value).encode()


def _difference_files(component: Component, entries: list[Entry]) -> list[tuple[str, bytes]]:
    try:
        found = _difference.difference(component, entries)
    except ProflensError as error:
        print(f"proflens: {error}", file=sys.stderr)
        return []
    files = _files(component, found, _table.table(component, found)) if found else ()
    return [(f".diff{suffix}", content) for suffix, content in files if suffix != ".tree.json"]


def _write_plot(component: Component, entries: list[Entry], path: str) -> None:
    try:
        image = _plot.chart(component, entries)
    except ProflensError as error:
        return warn_once(f"plot_output has no effect: {error}")
    if _write(component.label, path, image) and settings.dart_output:
        name, content = quoteattr(component.label), escape(os.path.abspath(path))
        _print(f'<DartMeasurementFile name={name} type="image/png">{content}</DartMeasurementFile>')


def _write(label: str, path: str, content: bytes) -> bool:
    try:
        os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
        with replace_whole(path) as stream:
            stream.write(content)
    except (OSError, ProflensError) as error:
        message = error if isinstance(error, ProflensError) else f"cannot write {path}: {error}"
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
