"""Other tools' files, read into tables without those tools.

An importer is a module here with two functions: `recognises(head)`, of a file's first bytes, and
`read(path)`, which fills a `Builder`. It is imported only for a file that is no saved profile.

It gives its name as the process's `origin`, and raises `ProflensError` for a bad file.
"""

import importlib
from collections.abc import Callable

from proflens.model.tables import Tables

# The first that recognises a file reads it. `trace` takes any JSON or gzip file, so it stays last.
IMPORTERS = {
    "snapshot": "a CUDA memory snapshot",
    "trace": "a PyTorch trace",
}


def reader_of(head: bytes) -> Callable[[str], Tables] | None:
    modules = (importlib.import_module(f"{__name__}.{name}") for name in IMPORTERS)
    return next((module.read for module in modules if module.recognises(head)), None)
