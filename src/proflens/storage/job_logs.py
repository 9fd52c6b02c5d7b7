"""The logs of a job's processes, merged into one profile."""

import os
from collections.abc import Iterable, Iterator

from proflens.errors import ProflensError
from proflens.model.builder import Builder
from proflens.model.tables import Tables
from proflens.storage.log_reader import read_log

PARTS_SUFFIX = ".parts"
_LOG_SUFFIX, _NOTICE_SUFFIX = ".log", ".notice"


def read_job_files(files: Iterable[tuple[str, bytes | bytearray]]) -> Tables:
    """A log that cannot be read does not lose the others."""
    builder, processes = Builder(), []
    for name, content in files:
        if name.endswith(_NOTICE_SUFFIX):
            builder.notice(content.decode(errors="replace"))
            continue
        try:
            processes.append(read_log(content))
        except ProflensError as error:
            builder.notice(f"The log {name} was skipped: {error}.")
    processes.sort(key=lambda found: (found.processes[0].role != "main", found.processes[0].started_ns))
    for position, tables in enumerate(processes):
        # A switch that adds measures starts afresh, usually before anything has been measured.
        pid = tables.processes[0].pid
        restarted = any(later.processes[0].pid == pid for later in processes[position + 1 : position + 2])
        if tables.lines or tables.calls or not restarted:
            builder.include(tables)
    return builder.build()


def read_job(folder: str) -> Tables:
    return read_job_files(_files_in(folder))


def _files_in(folder: str) -> Iterator[tuple[str, bytes]]:
    for name in sorted(os.listdir(folder)):
        if name.endswith((_LOG_SUFFIX, _NOTICE_SUFFIX)):
            with open(os.path.join(folder, name), "rb") as file:
                yield name, file.read()


def is_unmerged(path: str, head: bytes) -> bool:
    """Whether `path` is the output of a job that was killed or is still running."""
    return not head and _latest_job(path) is not None


def read_unmerged(path: str) -> Tables:
    folder = _latest_job(path)
    tables = read_job(folder) if folder else Tables()
    if not tables.processes:
        raise ProflensError(f"{path} has no readable log yet. {' '.join(tables.notices)}".strip())
    return tables


def _latest_job(path: str) -> str | None:
    parts = path.rstrip(os.sep).removesuffix(PARTS_SUFFIX) + PARTS_SUFFIX
    if not os.path.isdir(parts):
        return None
    jobs = [entry.path for entry in os.scandir(parts) if entry.is_dir()]
    return max(jobs, key=os.path.getmtime, default=None)
