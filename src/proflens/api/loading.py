"""Opening files of any supported format, told apart by content."""

import os
import tempfile
from collections.abc import Callable, Iterator

from proflens import importers
from proflens.api.profile import Profile
from proflens.base import limits, notices
from proflens.base.errors import ProflensError, cause_of
from proflens.base.files import StrPath
from proflens.jobs import scratch
from proflens.model.builder import Builder
from proflens.model.tables import Tables
from proflens.storage import job_logs, profile_file

_HEAD = 4096


def load(*paths: StrPath) -> Profile:
    """One `Profile` from saved profiles, PyTorch traces, CUDA snapshots, or folders of them."""
    if not paths:
        raise ProflensError("load() needs at least one file")
    distinct: dict[str, str] = {}  # a file that is named twice must not count twice
    for path in map(_checked, paths):
        distinct.setdefault(os.path.realpath(path), path)
    return Profile(_joined([tables for path in distinct.values() for tables in _read(path)]))


def load_runs(path: StrPath) -> list[Tables]:
    """Each file of a folder is a run, except that files of different ranks make one run together."""
    runs: list[tuple[set[int | None], list[Tables]]] = []
    for tables in _read(_checked(path)):
        if not tables.processes:  # a gate must not pass on what is left of a folder
            raise ProflensError(f"cannot compare {os.fspath(path)}: {' '.join(tables.notices) or 'no data'}")
        ranks = {process.rank for process in tables.processes if process.role == "main"} or {None}
        run = next((run for run in runs if None not in run[0] | ranks and not run[0] & ranks), None)
        if run is None:
            runs.append(run := (set(), []))
        run[0].update(ranks)
        run[1].append(tables)
    return [_joined(found) for _, found in runs]


def _joined(found: list[Tables]) -> Tables:
    if len(found) == 1:
        return found[0]
    builder = Builder()
    for tables in found:
        builder.include(tables)
    return builder.build()


def _checked(path: StrPath) -> str:
    if not isinstance(path, str | bytes | os.PathLike):
        raise ProflensError(f"load() takes paths, each as its own argument, not {type(path).__name__}")
    name = os.fsdecode(path)
    if not name or "\0" in name:
        raise ProflensError(f"cannot read {name!r}: not a file name")
    return name


def _read(path: str) -> list[Tables]:
    try:
        if os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path)):
            return _read_pipe(path)
        if read := _reader_of(path):
            return [read(path)]
        if os.path.isdir(path):
            return list(_read_folder(path))
        empty = os.stat(path).st_size == 0
    except OSError as error:
        raise ProflensError(f"cannot read {path}: {cause_of(error)}") from None
    except MemoryError:
        raise ProflensError(f"cannot read {path}: there is not enough memory") from None
    raise ProflensError(f"{path} is empty" if empty else f"{path} is not {_format_names()}")


def _reader_of(path: str) -> Callable[[str], Tables] | None:
    head = b""
    if os.path.isfile(path):
        with open(path, "rb") as stream:
            head = stream.read(_HEAD)
    if job_logs.is_unmerged(path, head):
        return job_logs.read_unmerged
    if profile_file.is_profile(head):
        return profile_file.read_profile
    return importers.reader_of(head) if head else None


def _read_pipe(path: str) -> list[Tables]:
    """Readers seek and open a file more than once, so a pipe is copied first."""
    with (
        open(path, "rb") as pipe,
        tempfile.TemporaryDirectory(prefix=scratch.prefix_in(tempfile.gettempdir())) as folder,
        open(os.path.join(folder, os.path.basename(path)), "wb") as copy,  # reports show this name
    ):
        head = pipe.read(_HEAD)
        copy.write(head)
        copy.flush()
        if _reader_of(copy.name):  # else it may be a device that never ends
            while copy.write(pipe.read(1 << 20)):
                limits.check(path, "of data", copy.tell(), limits.FILE_BYTES)
            copy.flush()
        try:
            return _read(copy.name)
        except ProflensError as error:
            raise ProflensError(str(error).replace(copy.name, path)) from None


def _read_folder(folder: str) -> Iterator[Tables]:
    """One file that cannot be read does not lose the others."""
    errors, read_any = [], False
    for name in sorted(os.listdir(folder)):
        path = os.path.join(folder, name)
        try:
            if not name.startswith(".") and os.path.isfile(path) and (read := _reader_of(path)):
                yield read(path)
                read_any = True
        except (ProflensError, OSError) as error:
            errors.append(str(error))
    if not read_any:
        raise ProflensError(errors[0] if errors else f"no file in {folder} is {_format_names()}")
    if errors:
        yield Tables(notices=tuple(notices.FILE_SKIPPED(error=error) for error in errors))


def _format_names() -> str:
    *others, last = "a proflens profile", *importers.IMPORTERS.values()
    return f"{', '.join(others)} or {last}"
