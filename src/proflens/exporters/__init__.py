"""A profile in the formats of other tools. A format is a module with `write(tables, stream)`."""

import gzip
import importlib
import os

from proflens.errors import ProflensError
from proflens.files import StrPath, replace_whole
from proflens.model.tables import Tables

EXPORTS = {
    "perfetto": "a timeline of threads, ranks and memory",
    "speedscope": "flame graphs of time and memory",
    "pstats": "the file that cProfile writes",
    "timemory": "timemory's JSON tree, which Hatchet reads",
}
_READ_COMPRESSED = ("perfetto", "speedscope")


def check_name(format: str, path: StrPath) -> None:
    if _is_compressed(path) and format not in _READ_COMPRESSED:
        raise ProflensError(f"cannot write {os.fspath(path)}: readers of {format} files do not take gzip")


def export(tables: Tables, format: str, path: StrPath) -> None:
    write = importlib.import_module(f"proflens.exporters.{format}").write
    with replace_whole(path) as stream:
        if _is_compressed(path):
            with gzip.GzipFile("", "wb", 3, stream, mtime=0) as compressed:
                write(tables, compressed)
        else:
            write(tables, stream)


def _is_compressed(path: StrPath) -> bool:
    return os.fspath(path).lower().endswith(".gz")
