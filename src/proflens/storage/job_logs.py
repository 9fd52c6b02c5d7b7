"""The logs of a job's processes, merged into one profile."""

import dataclasses
import os
import time
from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise

from proflens.base import notices
from proflens.base.errors import ProflensError
from proflens.jobs import job
from proflens.jobs.child_shutdown import is_alive
from proflens.jobs.job import PARTS_SUFFIX
from proflens.model.builder import Builder
from proflens.model.rows import ROLES
from proflens.model.tables import Tables
from proflens.storage import log_native, log_processes, log_stretches, profile_file
from proflens.storage.job_parts import Part, changed_at, jobs_in
from proflens.storage.log_processes import Logged
from proflens.storage.log_reader import read_logged

_LONGEST_SILENCE = 15  # seconds between the checkpoints of a living process


def read_job_files(
    files: Iterable[tuple[str, bytes | bytearray]], is_running: Callable[[str], bool] = lambda name: False
) -> Tables:
    """A log that cannot be read does not lose the others."""
    builder = Builder()
    logs: dict[str, Logged] = {}
    statuses: dict[tuple[str, int], int] = {}
    still_open = set()
    for name, content in files:
        if name.endswith(job.NOTICE_SUFFIX):
            builder.notice(content.decode(errors="replace"))
        elif name.endswith(job.OPEN_SUFFIX):
            still_open.add(name.removesuffix(job.OPEN_SUFFIX) + job.LOG_SUFFIX)
        elif name.endswith(job.ENDED_SUFFIX):
            if content.removeprefix(b"-").isdigit() and len(content) <= 4:
                statuses[job.host_and_pid(os.path.basename(name))] = int(content)
        else:
            try:
                logs[name] = read_logged(content)
            except ProflensError as error:
                builder.notice(notices.LOG_SKIPPED(name=os.path.basename(name), error=error))

    by_start = dict(sorted(logs.items(), key=lambda item: item[1].process.started_ns or 0))
    latest = {(log.process.host, log.process.pid): log for log in by_start.values()}

    def has_successor(log: Logged) -> bool:
        return latest[log.process.host, log.process.pid] is not log

    log_processes.settle_roles(list(by_start.values()))
    log_processes.settle_waits(list(by_start.values()))
    for name, log in by_start.items():
        status = None if has_successor(log) else statuses.get(job.host_and_pid(os.path.basename(name)))
        log_processes.settle_ending(log, status, name in still_open and is_running(name))
    kept = [log for log in by_start.values() if not log_processes.is_clutter(log, has_successor)]
    before = [log for name, log in by_start.items() if os.path.basename(name).startswith(job.EARLIER)]
    leaders = {(log.process.host, log.process.pid) for log in before if not log.life.lineage.parent}
    stretches = [log for log in kept if (log.process.host, log.process.pid) in leaders]
    for earlier, later in pairwise(stretches):
        later.tables = log_stretches.joined(earlier.tables, later.tables)
        kept.remove(earlier)
    if stretches and any(log.process.measures != stretches[-1].process.measures for log in kept):
        builder.notice(notices.WORKERS_LACK_MEASURE())
    for log in sorted(kept, key=lambda log: (ROLES.index(log.process.role), log.process.rank or 0)):
        builder.include(log.tables)
    for sentence in log_native.notices_of_absence(log.life.libraries_called for log in logs.values()):
        builder.notice(sentence)
    # A `record` block in one rank is a profile of that rank.
    if not any(name == job.OWN_LOG for name in logs):
        for rank in log_processes.missing_ranks(kept):
            builder.add_process(rank=rank, ending="missing", complete=False)
    return builder.build()


def read_job(*folders: str) -> Tables:
    return read_job_files((file for folder in folders for file in _files_in(folder)), _is_running)


def _files_in(folder: str) -> Iterator[tuple[str, bytes]]:
    for name in sorted(os.listdir(folder)):
        path = os.path.join(folder, name)
        if name.endswith(job.READ_SUFFIXES):
            try:
                with open(path, "rb") as file:
                    yield path, file.read()
            except FileNotFoundError:
                if not name.endswith(job.OPEN_SUFFIX):  # a running job removes those
                    raise


def _is_running(log: str) -> bool:
    host, pid = job.host_and_pid(os.path.basename(log))
    is_fresh = time.time() - changed_at(log) < _LONGEST_SILENCE
    return is_fresh and (host != os.uname().nodename or is_alive(pid))


def is_unmerged(path: str, head: bytes) -> bool:
    """Whether `path` is the output of a job that was killed or is still running."""
    if head and not profile_file.is_profile(head):
        return False
    parts = _latest_job(path)
    return bool(parts) and (not head or max(part.last_logged for part in parts) > changed_at(path))


def read_unmerged(path: str) -> Tables:
    try:
        tables = read_job(*(part.folder for part in _latest_job(path)))
    except FileNotFoundError:  # the job has merged its logs meanwhile
        return profile_file.read_profile(_output_of(path))
    has_older = os.path.isfile(path) and os.path.getsize(path) > 0
    if not tables.processes and has_older:
        return profile_file.read_profile(path)
    if not tables.processes:
        raise ProflensError(f"{path} has no readable log yet. {' '.join(tables.notices)}".strip())
    if has_older:
        notice = notices.LOGS_NEWER_THAN_FILE(folder=path + PARTS_SUFFIX, path=path)
        return dataclasses.replace(tables, notices=(notice, *tables.notices))
    return tables


def _output_of(path: str) -> str:
    return path.rstrip(os.sep).removesuffix(PARTS_SUFFIX)


def _latest_job(path: str) -> list[Part]:
    jobs = jobs_in(_output_of(path) + PARTS_SUFFIX)
    return max(jobs, key=lambda parts: max(part.last_logged for part in parts), default=[])
