"""The logs of a job's processes, merged into one profile."""

import dataclasses
import itertools
import os
import socket
import stat
import time
from collections.abc import Iterable, Iterator

from proflens.analysis.bulk import without_collections
from proflens.analysis.privacy import without_private_source
from proflens.base import limits, notices
from proflens.base.errors import ProflensError
from proflens.jobs import directory
from proflens.jobs.directory import PARTS_SUFFIX
from proflens.jobs.processes import is_alive
from proflens.model.builder import Builder
from proflens.model.rows import ROLES, Process
from proflens.model.tables import Tables
from proflens.storage import log_native, log_processes, log_stretches, profile_file
from proflens.storage.job_parts import Part, jobs_in
from proflens.storage.log_processes import Logged
from proflens.storage.log_reader import read_logged
from proflens.storage.log_texts import Texts
from proflens.storage.log_windows import within_window

_LONGEST_SILENCE_NS = 15 * 10**9  # between the checkpoints of a living process


@without_collections()
def read_job_files(files: Iterable[tuple[str, bytes | bytearray]]) -> Tables:
    """A log that cannot be read does not lose the others. The files of texts must come first."""
    builder = Builder()
    logs: dict[str, Logged] = {}
    statuses: dict[tuple[str, int], int] = {}
    still_open, hidden, out_of_memory = set(), set(), set()
    texts = Texts()
    for name, content in files:
        if name.endswith(directory.TEXTS_SUFFIX):
            texts.add(content)
        elif name.endswith(directory.NOTICE_SUFFIX):
            builder.notice(content.decode(errors="replace"))
        elif name.endswith(directory.OPEN_SUFFIX):
            still_open.add(name.removesuffix(directory.OPEN_SUFFIX) + directory.LOG_SUFFIX)
        elif name.endswith(directory.ENDED_SUFFIX):
            status_text = name.removesuffix(directory.ENDED_SUFFIX).rpartition(".")[2]
            if status_text.removeprefix("-").isdecimal() and len(status_text) <= 4:
                statuses[directory.host_and_pid(name)] = int(status_text)
        elif name.endswith(directory.OOM_SUFFIX):
            out_of_memory.add(directory.host_and_pid(name)[0])
        elif name.endswith(directory.HIDDEN_SUFFIX):
            hidden.add(directory.host_and_pid(name))
        else:
            try:
                logs[name] = read_logged(content, texts)
            except ProflensError as error:
                builder.notice(notices.LOG_SKIPPED(name=name, error=error))

    by_start = dict(sorted(logs.items(), key=lambda item: item[1].process.started_ns or 0))
    latest = {(log.process.host, log.process.pid): log for log in by_start.values()}

    def has_successor(log: Logged) -> bool:
        return latest[log.process.host, log.process.pid] is not log

    log_processes.settle_roles(list(by_start.values()))
    log_processes.settle_waits(list(by_start.values()))
    for name, log in by_start.items():
        status = None if has_successor(log) else statuses.get(directory.host_and_pid(name))
        log_processes.settle_ending(log, status, name in still_open and _is_running(log.process))
        if log.process.ending == "SIGKILL" and directory.host_and_pid(name)[0] in out_of_memory:
            log.change(oom_killed=True)
    hidden -= {directory.host_and_pid(name) for name, log in logs.items() if log.process.ending != "exec"}
    if hidden:
        builder.notice(notices.PYTHON_HIDDEN(pids=", ".join(str(pid) for _, pid in sorted(hidden)[:5])))
    kept = [log for log in by_start.values() if not log_processes.is_clutter(log, has_successor)]
    kept = within_window(kept, builder.notice)
    before = [log for name, log in by_start.items() if name.startswith(directory.EARLIER)]
    leaders = {(log.process.host, log.process.pid) for log in before if not log.lineage["parent"]}
    stretches = [log for log in kept if (log.process.host, log.process.pid) in leaders]
    for earlier, later in itertools.pairwise(stretches):
        later.tables = log_stretches.joined(earlier.tables, later.tables)
        kept.remove(earlier)
    if stretches and any(log.process.measures != stretches[-1].process.measures for log in kept):
        builder.notice(notices.WORKERS_LACK_MEASURE())
    for log in sorted(kept, key=lambda log: (ROLES.index(log.process.role), log.process.rank or 0)):
        builder.include(log.tables)
    for sentence in log_native.notices_of_absence(log.libraries_called for log in logs.values()):
        builder.notice(sentence)
    # A `record` block in one rank is a profile of that rank.
    if directory.OWN_LOG not in logs:
        for rank in log_processes.missing_ranks(kept):
            builder.add_process(rank=rank, ending="missing", complete=False)
    if texts.lost:
        builder.notice(notices.SOURCE_CHANGED(files=", ".join(sorted(map(os.path.basename, texts.lost))[:5])))
    is_asked_for = all(log.metadata.get("keep_private") for log in kept)
    return builder.build() if is_asked_for else without_private_source(builder.build())


def read_job(*folders: str) -> Tables:
    return read_job_files(_files_in(folders))


def _files_in(folders: Iterable[str]) -> Iterator[tuple[str, bytes]]:
    for name, path in directory.paths_by_name(folders).items():
        try:
            limits.check(path, "of data", os.path.getsize(path), limits.LOG_BYTES)
            if not stat.S_ISREG(os.stat(path).st_mode):  # a pipe or a device may never end
                raise ProflensError(f"{path} is not a file")
            with open(path, "rb") as file:
                yield name, file.read()
        except ProflensError as error:
            yield directory.NOTICE_SUFFIX, os.fsencode(notices.LOG_SKIPPED(name=name, error=error))
        except FileNotFoundError:
            if not name.endswith(directory.OPEN_SUFFIX):  # a running job removes those
                raise


def _texts_of(folders: list[str]) -> Iterator[tuple[str, bytes]]:
    """From the temporary folders that this host still has."""
    for folder in (os.fsdecode(directory.read_file(shared, directory.TEMPORARY)) for shared in folders):
        for name in directory.names_in(folder):
            if name.endswith(directory.TEXTS_SUFFIX):
                yield name, directory.read_file(folder, name)


def _is_running(process: Process) -> bool:
    if time.time_ns() - (process.started_ns or 0) - (process.wall_ns or 0) > _LONGEST_SILENCE_NS:
        return False
    return process.host != socket.gethostname() or is_alive(process.pid or 0)


def is_unmerged(path: str, head: bytes) -> bool:
    """Whether `path` is the output of a job that was killed or is still running."""
    if head and not profile_file.is_profile(head):
        return False
    parts = _latest_job(path)
    return bool(parts) and (not head or any(part.has_logs and part.replaces(path) for part in parts))


def read_unmerged(path: str) -> Tables:
    try:
        folders = [part.folder for part in _latest_job(path)]
        tables = read_job_files(itertools.chain(_texts_of(folders), _files_in(folders)))
        os.stat(folders[0])
    except (FileNotFoundError, IndexError):  # the job has merged its logs meanwhile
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
    if os.path.exists(os.path.join(path, directory.OWN_LOG)):  # what `record` or a switch has left
        return [Part(path)]
    jobs = [job.parts for job in jobs_in(_output_of(path) + PARTS_SUFFIX)]
    return max(jobs, key=lambda parts: max((part.has_logs, part.folder) for part in parts), default=[])
