"""`record`: a profile of one block."""

from __future__ import annotations

from proflens.base.errors import ProflensError
from proflens.recorder import bootstrap, lifecycle
from proflens.recorder.request import Request
from proflens.recorder.untracked import run_untracked

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Self

    from proflens.api.profile import Profile
    from proflens.jobs.directory import JobFiles


def record(
    *measures: str,
    include: object = (),
    exclude: object = (),
    metrics: object = (),
    flat: bool = False,
    timeline: bool = False,
    wrap: object = (),
    max_depth: int | None = None,
    keep_private: bool = False,
) -> Recording:
    """Records a `with` block, or from `start()` to `stop()`. The result is in `.profile`.

    ```python
    import proflens

    with proflens.record() as run:
        squares = [number**2 for number in range(100_000)]
    run.profile.save("squares.proflens")
    ```

    The arguments are the options of `proflens run`. `include` and `exclude` also take functions, classes and
    modules, and `metrics` takes callables. `@profile` functions are always included.

    `stop()` returns the profile too, and any thread may call it. Up to eight recordings may overlap.
    """

    def request() -> Request:
        return Request(
            measures,
            include=include,
            exclude=exclude,
            metrics=metrics,
            flat=flat,
            timeline=timeline,
            wrap=wrap,
            max_depth=max_depth,
            keep_private=keep_private,
        )

    return Recording(run_untracked(request))


class Recording:
    def __init__(self, request: Request) -> None:
        self._request = request
        self._recorder: lifecycle.Recorder | None = None
        self._files: JobFiles = []
        self._profile: Profile | None = None

    def start(self) -> Self:
        if self._recorder:
            raise ProflensError("this recording is running already")
        self._files, self._profile = [], None
        self._recorder = run_untracked(bootstrap.start_root, self._request)
        self._recorder.session.adopt_calling_line()
        return self

    def stop(self) -> Profile:
        if not self._recorder and not self._files and not self._profile:
            raise ProflensError("this recording has not been started")
        self.__exit__()
        return self.profile

    @property
    def profile(self) -> Profile:
        if self._profile is None:
            if not self._files:
                raise ProflensError("there is no profile until the recording has stopped")
            self._profile, self._files = run_untracked(profile_of, self._files), []
        return self._profile

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *exception: object) -> None:
        stopping, self._recorder = self._recorder, None
        if stopping:
            self._files = run_untracked(stopping.stop)


def profile_of(files: JobFiles) -> Profile:
    """Imports the reading side only now, so that a recording alone never loads numpy into the program."""
    from proflens.api.profile import Profile
    from proflens.storage.job_logs import read_job_files

    return Profile(read_job_files(files))
