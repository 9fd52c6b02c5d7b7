"""The folder of logs of one `proflens run`: making it, finding who merges, and where the profile may go.

A rank without a log is named as missing, and the logs are kept in case it is late. After an elastic restart,
`torchrun -m proflens run` leaves only the last attempt, since their runs do not overlap.
"""

import itertools
import os
import shutil
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from proflens.base import notices
from proflens.base.errors import ProflensError, cause_of
from proflens.cli.log_relay import LogRelay
from proflens.cli.supervisor import Outcome
from proflens.jobs import cgroups, directory, launchers, processes, scratch
from proflens.jobs.child_shutdown import close_job
from proflens.jobs.directory import ENDED_SUFFIX, PARTS_SUFFIX, version_of
from proflens.jobs.manifest import Job
from proflens.recorder.request import Request
from proflens.storage.job_parts import JobParts, Part, jobs_in

_DONE_SUFFIX = ".done"  # beside the folder, so that one listing shows how many are done
_SAVED_AS = "saved-as"
_TURN = "saving.turn"
_GRACE = 3.0  # seconds from its own start that a quick rank waits for the others to start


class JobFolder:
    def __init__(self, output: str, request: Request) -> None:
        self._output, self._parts = output, os.path.abspath(output + PARTS_SUFFIX)
        self.is_shared = not os.path.exists(output) or os.path.isfile(output)  # unlike /dev/null
        self._started = time.monotonic()
        self._output_at_start = version_of(output)
        self._turn_at_start = version_of(os.path.join(self._parts, _TURN))
        self._earlier_oom_kills, self._earlier_cgroup_kills = _oom_kills(), cgroups.oom_kills()
        self._neighbours, self._met = self._list_neighbours(), set[str]()  # before others can see this one
        self._merged = [self._make_shared()] if self.is_shared else []
        temporary = scratch.make_job_folder()
        self._temporary, self.relay = [temporary] if temporary else [], LogRelay(temporary)
        self.is_whole = True  # no rank or node is still to come
        self.job = Job(self._merged + self._temporary, request.portable(), processes.own_lineage().name)
        if not self.job.folders or not self.job.save():
            self.remove()
            raise ProflensError(f"cannot write the logs for {output}: is the disk full?")
        if identity := launchers.identity_of_rank(os.environ):
            is_by_rank = (launchers.rank_in(os.environ) or [""])[0] == "RANK"
            self.job.set_identity(
                directory.RANK_IDENTITY if is_by_rank else directory.LAUNCHER_IDENTITY, identity
            )

    def _make_shared(self) -> str:
        try:
            return directory.make_folder_beside(self._output)
        except OSError as error:
            raise ProflensError(f"cannot write {self._output}{PARTS_SUFFIX}: {cause_of(error)}") from None

    def _list_neighbours(self) -> set[str]:
        return {name for name in directory.names_in(self._parts) if "." not in name}

    def meet_neighbours(self) -> None:
        """Notes the folders that have appeared since the last look: their runs overlap with this one."""
        before, self._neighbours = self._neighbours, self._list_neighbours()
        newcomers = self._neighbours - before - {os.path.basename(self.job.folders[0])}
        if self.is_shared and newcomers:
            self._met |= newcomers
            self._save_met()

    def _save_met(self) -> None:
        directory.write_file(self.job.folders[0], directory.MET, os.fsencode("\n".join(self._met)))

    def close(self, outcome: Outcome) -> None:
        close_job(self.job)
        self.relay.close()
        self.meet_neighbours()
        self.job.restore_logs()
        if self.is_shared and not os.path.isdir(self.job.folders[0]):
            with suppress(OSError):  # not earlier, when it could get in the way of the program
                directory.make_folder(self.job.folders[0])
            self._save_met()
        self.job.leave_file(directory.name_for(outcome.pid, f".{outcome.status}{ENDED_SUFFIX}"))
        names = directory.paths_by_name(self.job.folders)
        was_killed = any(name.endswith(f".{-signal.SIGKILL}{ENDED_SUFFIX}") for name in names)
        if was_killed and cgroups.oom_kills() != self._earlier_cgroup_kills:
            self.job.leave_file(directory.name_for(outcome.pid, directory.OOM_SUFFIX))
        elif was_killed and self._earlier_cgroup_kills is None and _oom_kills() > self._earlier_oom_kills:
            self.job.leave_notice(notices.OOM_KILLER(host=os.uname().nodename))
        if self.is_shared and self._temporary:
            self._move_to_shared(self._temporary[0], self.job.folders[0])

    def _move_to_shared(self, temporary: str, shared: str) -> None:
        """Where other hosts and `report` look. If there is no room, only this process will read them."""
        for name in sorted(directory.names_in(temporary)):
            if name.endswith((*directory.READ_SUFFIXES, directory.IDENTITY_SUFFIX)):
                if not directory.write_file(shared, name, directory.read_file(temporary, name)):
                    return
                directory.remove_file(os.path.join(shared, f"{name}.open"))
                directory.remove_file(os.path.join(temporary, name))

    def claim_merge(self) -> list[str]:
        """The folders of the whole job for the last to finish, and none for the others."""
        own = JobParts.of(Part(self.job.folders[0]))
        if not self.is_shared or not own.identity or own.is_whole:
            return self._merged + self._temporary
        while time.monotonic() - self._started < _GRACE and not self._own_job().is_whole:
            time.sleep(0.05)
            self.meet_neighbours()
        Path(self.job.folders[0] + _DONE_SUFFIX).touch()
        done = sum(name.endswith(_DONE_SUFFIX) for name in directory.names_in(self._parts))
        # One listing spares most ranks of a large job the reading of every folder.
        if own.parts[0].has_one_identity and done < min(len(self._list_neighbours()), own.identity.count):
            return []
        job = self._own_job()
        if not all(os.path.exists(folder + _DONE_SUFFIX) for folder in job.folders):
            return []
        try:
            os.mkdir(os.path.join(job.folders[0], f"merging-{len(job.folders)}"))
        except (FileExistsError, FileNotFoundError):
            return []
        self._merged, self.is_whole = job.folders, job.is_whole
        return self._merged + self._temporary

    def _own_job(self) -> JobParts:
        own = Part(self.job.folders[0])
        return next((job for job in jobs_in(self._parts) if own in job.parts), None) or JobParts.of(own)

    @contextmanager
    def place_for_profile(self) -> Iterator[str]:
        """The output, unless another job has saved its profile there since this one began."""
        # Ranks of this job that ended before others began have chosen already.
        chosen = max((directory.read_file(folder, _SAVED_AS) for folder in self._merged), default=b"")
        if not self.is_shared or chosen:
            yield os.fsdecode(chosen) or self._output
            return
        with self._turn_to_save():
            path = self._output
            if os.path.isfile(path) and version_of(path) != self._output_at_start:
                stem, extension = os.path.splitext(path)
                names = (f"{stem}-{number}{extension}" for number in itertools.count(2))
                path = next(name for name in names if not os.path.lexists(name))
            yield path
        if not self.is_whole:
            directory.write_file(self._merged[0], _SAVED_AS, os.fsencode(path))

    @contextmanager
    def _turn_to_save(self) -> Iterator[None]:
        """A turn from before this job began is a killed job's."""
        turn, deadline = Path(self._parts, _TURN), time.monotonic() + 60
        while True:
            try:
                turn.touch(exist_ok=False)
                break
            except FileExistsError:
                is_stale = self._turn_at_start and version_of(str(turn)) == self._turn_at_start
                if is_stale or time.monotonic() > deadline:
                    turn.touch()
                    break
                time.sleep(0.05)
        try:
            yield
        finally:
            turn.unlink(missing_ok=True)

    def remove(self) -> None:
        self.relay.close()
        self._remove_temporary()
        for folder in self._merged:
            shutil.rmtree(folder, ignore_errors=True)
            directory.remove_file(folder + _DONE_SUFFIX)
        if self.is_shared:
            with suppress(OSError):  # another job may be using it
                os.rmdir(self._parts)

    def remove_source_texts(self) -> None:
        """They are all that the temporary folder holds by now, unless the logs found no room elsewhere."""
        if not any(Part(folder).has_logs for folder in self._temporary):
            self._remove_temporary()

    def _remove_temporary(self) -> None:
        while self._temporary:
            scratch.remove(os.path.dirname(self._temporary.pop()))


def _oom_kills() -> int:
    with suppress(OSError), open("/proc/vmstat", "rb") as counters:
        return sum(int(line.split()[1]) for line in counters if line.startswith(b"oom_kill "))
    return 0
