"""The one recording that all switches share, and its report at exit."""

from __future__ import annotations

import atexit
import os
import sys

from proflens.api.recording import profile_of
from proflens.api.variables import warn_of_variable
from proflens.base import measures
from proflens.base.errors import ProflensError
from proflens.jobs import directory, launchers, manifest
from proflens.recorder import bootstrap, code_objects, lifecycle
from proflens.recorder.exclusive import exclusive
from proflens.recorder.request import Request
from proflens.recorder.untracked import run_untracked

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from types import CodeType

    from proflens.api.profile import Profile
    from proflens.jobs.directory import JobFiles


class Switched:
    def __init__(self) -> None:
        self._chosen = code_objects.CodeSet()
        self._everything = False  # rather than the functions of the switches whose own variable is set
        self._asked: frozenset[str] = frozenset()
        self._save_files: dict[str, str] = {}  # by the name given; empty where it cannot be written
        self._turned_off = False

    @property
    def _recorder(self) -> lifecycle.Recorder | None:
        """Looked up, because a forked child has one of its own."""
        return next((found for found in lifecycle.running if found.chosen is self._chosen), None)

    @exclusive
    def decorate(self, codes: list[CodeType], everywhere: frozenset[str], here: frozenset[str]) -> None:
        lifecycle.choose(codes, code_objects.decorated)
        if not self._recorder and not self._turned_off:
            self._join_parent()
        if (everywhere or here) and not self._turned_off:
            try:
                self.turn_on(everywhere | here, everything=bool(everywhere))
            except ProflensError as error:  # such as a bad PROFLENS_MAX_NODES
                warn_of_variable(error, "@profile measures nothing more")
        if self._everything or here:
            self._choose(codes)

    @exclusive
    def turn_on(self, asked: frozenset[str], everything: bool) -> None:
        """Measures add up. An empty set stands for `exact`."""
        self._turned_off = False
        if not self._recorder:
            self._join_parent()
        widened = everything and not self._everything
        if widened:
            self._everything = True
            self._choose(code_objects.decorated.alive())
        self._asked |= asked or measures.parse(["exact"])

        current = self._recorder
        if current and (current.logs or measures.in_effect(self._asked) <= current.request.measures):
            if widened:
                current.session.adopt_running_frames()
                self._tell_children(current)
            return
        request = Request(self._asked, only_decorated=True)
        if current:
            self._tell_children(run_untracked(current.restart, request))
        else:
            self._tell_children(run_untracked(bootstrap.start_root, request, self._chosen))

    @exclusive
    def turn_off(self) -> Profile:
        current = self._recorder
        if not current:
            raise ProflensError(
                "nothing to disable: neither enable() nor a variable has switched profiling on"
            )
        own: JobFiles = [(directory.OWN_LOG, current.snapshot())] if current.logs else []
        files = run_untracked(current.stop) + own
        self.__init__()  # type: ignore[misc]
        self._turned_off = True
        return run_untracked(profile_of, files)

    @exclusive
    def note_save_files(self, variables: Iterable[str]) -> None:
        """Resolved and checked now: the program may change its folder, and its end is too late to object."""
        current = self._recorder
        for variable in variables if current and not current.logs else ():
            name = os.environ.get(f"{variable}_SAVE_FILE")
            if name and name not in self._save_files:
                from proflens.base.files import check_writable

                path = os.path.abspath(os.path.expanduser(name))
                if (rank := launchers.rank_in(os.environ)) and rank[1] and not path.startswith("/dev/"):
                    path = f".rank{rank[1]}".join(os.path.splitext(path))  # or it would replace rank 0's
                try:
                    check_writable(path)
                except ProflensError as error:
                    warn_of_variable(error, "the report goes to the terminal")
                    path = ""
                self._save_files[name] = path
        for path in self._save_files.values():
            if current and path.endswith(".proflens"):
                run_untracked(current.log_beside, path)

    def report(self) -> None:
        current = self._recorder
        if current and not current.logs:
            with directory.NoFileSizeSignal():
                self._report()

    def _report(self) -> None:
        paths = set(self._save_files.values())
        lifecycle.note_uncaught_exception()
        tables = self.turn_off()._tables

        from proflens import reporters

        to_terminal = not paths or "" in paths
        for path in sorted(paths - {""}):
            try:
                reporters.save_report(tables, path)
            except ProflensError as error:
                print(f"proflens: {error}", file=sys.stderr)
                to_terminal = True
        stream = sys.__stderr__ if sys.stderr is None or sys.stderr.closed else sys.stderr
        if to_terminal and stream and not stream.closed:
            reporters.write_report(tables, stream)
            if not paths:
                print("To save a FILE, set PROFLENS_SAVE_FILE=run.proflens.", file=stream)

    def _choose(self, codes: list[CodeType]) -> None:
        self._chosen.update(codes)
        lifecycle.choose(codes, self._chosen)

    def _tell_children(self, current: lifecycle.Recorder) -> None:
        if current.job and not current.logs:
            current.job.request["every_switch"] = self._everything
            current.job.save()

    def _join_parent(self) -> None:
        for inherited in manifest.inherited(os.environ):
            if inherited.request["only_decorated"] and inherited.is_open:
                if inherited.request.get("every_switch"):
                    self._everything = True
                    self._choose(code_objects.decorated.alive())
                bootstrap.join(inherited, self._chosen)
                return


switched = Switched()
lifecycle.before_immediate_exit.append(switched.report)
atexit.register(lambda: run_untracked(switched.report))
