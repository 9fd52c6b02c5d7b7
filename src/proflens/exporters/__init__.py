"""A profile in the formats of other tools.

A format is a module here with `write(tables, stream)`. It sets `TAKES_GZIP = True` if its readers do, or
`COMPRESSES = True` if its files are gzip under any name.
"""

import gzip
import importlib
import os
from types import ModuleType

from proflens.base.errors import ProflensError
from proflens.base.files import StrPath, replace_whole
from proflens.model.tables import Tables

EXPORTS = {
    "perfetto": "a timeline of threads, ranks and memory, for ui.perfetto.dev",
    "speedscope": "flame graphs of time and memory, for speedscope.app",
    "pprof": "stacks for `go tool pprof` and Pyroscope",
    "folded": "stacks as text, for `flamegraph.pl --countname ns`",
    "pstats": "the file that cProfile writes (needs a traced run)",
    "timemory": "timemory's JSON tree, which Hatchet reads as .json (needs a traced run)",
}


def check_name(format: str, path: StrPath) -> None:
    if _needs_gzip(format, path) and not getattr(_exporter(format), "TAKES_GZIP", False):
        raise ProflensError(f"cannot write {os.fspath(path)}: readers of {format} files do not take gzip")


def export(tables: Tables, format: str, path: StrPath) -> None:
    write = _exporter(format).write
    with replace_whole(path) as stream:
        if _needs_gzip(format, path):
            with gzip.GzipFile("", "wb", 3, stream, mtime=0) as compressed:
                write(tables, compressed)
        else:
            write(tables, stream)


def _exporter(format: str) -> ModuleType:
    return importlib.import_module(f"{__name__}.{format}")


def _needs_gzip(format: str, path: StrPath) -> bool:
    return os.fspath(path).lower().endswith(".gz") and not getattr(_exporter(format), "COMPRESSES", False)
