"""The folder of logs of one `proflens run`: making it, finding who merges, and where the profile may go."""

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
from proflens.cli.supervisor import Outcome
from proflens.jobs import launchers, scratch
from proflens.jobs.child_shutdown import close_job
from proflens.jobs.job import ENDED_SUFFIX, PARTS_SUFFIX, Job
from proflens.recorder.request import Request
from proflens.storage.job_parts import changed_at, jobs_in, part_at

_DONE_SUFFIX = ".done"  # beside the folder, so that one listing shows how many are done
_SAVED_AS = "saved-as"
_GRACE = 3.0  # seconds from its own start that a quick rank waits for the others to start


class JobFolder:
    def __init__(self, output: str, request: Request) -> None:
        self._output = output
        self._is_shared = not os.path.exists(output) or os.path.isfile(output)  # unlike /dev/null
        self.job = Job(self._make(), request.portable(), has_main=False)
        self._parts = os.path.dirname(self.job.folder)
        self._made_at, self._made_on_own_clock = changed_at(self.job.folder), time.monotonic()
        self._earlier_oom_kills = _oom_kills()
        self._folders = [self.job.folder]
        self.is_whole = True  # no rank or node is still to come
        if self._is_shared and (seat := launchers.seat_of_rank(os.environ)):
            self.job.take_seat(seat)

    def _make(self) -> str:
        if not self._is_shared:
            import tempfile

            return tempfile.mkdtemp(prefix=scratch.prefix_in(tempfile.gettempdir()))
        name = f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(6).hex()}"
        folder = os.path.abspath(os.path.join(self._output + PARTS_SUFFIX, name))
        try:
            with suppress(FileNotFoundError):  # another job removes the parent when it finds it empty
                os.makedirs(folder)
            os.makedirs(folder, exist_ok=True)
        except OSError as error:
            cause = cause_of(error)
            raise ProflensError(f"cannot write {self._output}{PARTS_SUFFIX}: {cause}") from None
        return folder

    def close(self, outcome: Outcome) -> None:
        close_job(self.job.folder)
        with suppress(OSError):
            Path(self.job.file_of(outcome.pid, ENDED_SUFFIX)).write_text(str(outcome.status))
            if _oom_kills() > self._earlier_oom_kills and any(
                path.read_text() == str(-signal.SIGKILL)
                for path in Path(self.job.folder).glob(f"*{ENDED_SUFFIX}")
            ):
                self.job.leave_notice(notices.OOM_KILLER(host=os.uname().nodename))

    def claim_merge(self) -> list[str]:
        """The folders of the whole job for the last to finish, and none for the others."""
        seat = part_at(self.job.folder).seat
        if not self._is_shared or not seat or seat.count == 1:
            return self._folders
        while self._count()[0] < seat.count and time.monotonic() - self._made_on_own_clock < _GRACE:
            time.sleep(0.05)
        Path(self.job.folder + _DONE_SUFFIX).touch()
        started, done = self._count()
        if done < min(started, seat.count):
            return []
        jobs = ([part.folder for part in parts] for parts in jobs_in(self._parts))
        folders = next((folders for folders in jobs if self.job.folder in folders), [])
        if not folders or not all(os.path.exists(folder + _DONE_SUFFIX) for folder in folders):
            return []
        try:
            os.mkdir(os.path.join(folders[0], f"merging-{len(folders)}"))
        except (FileExistsError, FileNotFoundError):
            return []
        self._folders, self.is_whole = folders, len(folders) == seat.count
        return folders

    def _count(self) -> tuple[int, int]:
        names = os.listdir(self._parts)
        return sum("." not in name for name in names), sum(name.endswith(_DONE_SUFFIX) for name in names)

    @contextmanager
    def place_for_profile(self) -> Iterator[str]:
        """The output, unless another job has saved its profile there since this one began."""
        saved_as = Path(self._folders[0], _SAVED_AS)
        if not self._is_shared or saved_as.exists():  # by ranks of this job that ended before others began
            yield os.fsdecode(saved_as.read_bytes()) if self._is_shared else self._output
            return
        with self._turn_to_save() as now:
            path = self._output
            if os.path.isfile(path) and self._made_at < changed_at(path) <= now:
                stem, extension = os.path.splitext(path)
                names = (f"{stem}-{number}{extension}" for number in itertools.count(2))
                path = next(name for name in names if not os.path.lexists(name))
            yield path
        if not self.is_whole:
            saved_as.write_bytes(os.fsencode(path))

    @contextmanager
    def _turn_to_save(self) -> Iterator[float]:
        """Yields the time on the file system's clock. A turn from before this job began is a killed job's."""
        turn, deadline = Path(self._parts, "saving.turn"), time.monotonic() + 60
        while True:
            try:
                turn.touch(exist_ok=False)
                break
            except FileExistsError:
                if 0 < changed_at(str(turn)) < self._made_at or time.monotonic() > deadline:
                    turn.touch()
                    break
                time.sleep(0.05)
        try:
            yield changed_at(str(turn))
        finally:
            turn.unlink(missing_ok=True)

    def remove(self) -> None:
        for folder in self._folders:
            shutil.rmtree(folder, ignore_errors=True)
            with suppress(OSError):
                os.unlink(folder + _DONE_SUFFIX)
        if self._is_shared:
            with suppress(OSError):  # another job may be using it
                os.rmdir(self._parts)


def _oom_kills() -> int:
    with suppress(OSError), open("/proc/vmstat", "rb") as counters:
        return sum(int(line.split()[1]) for line in counters if line.startswith(b"oom_kill "))
    return 0
