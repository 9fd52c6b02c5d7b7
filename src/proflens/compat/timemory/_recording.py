"""The recording behind the adapter. It lasts until `clear` or `finalize`; blocks switch what it follows."""

from __future__ import annotations

import functools
import os
import threading
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar, cast

from proflens.compat.timemory._settings import settings
from proflens.compat.timemory._wrapped import with_components
from proflens.recorder import components, extension, wrappers
from proflens.recorder.code_objects import CodeSet
from proflens.recorder.extension import native
from proflens.recorder.request import Request

if TYPE_CHECKING:
    from proflens.model.tables import Tables

if TYPE_CHECKING or not extension.load_error():
    from proflens.recorder.lifecycle import Recorder

_Method = TypeVar("_Method", bound=Callable[..., Any])


@dataclass(eq=False)
class Block:
    """An open `profile` block."""

    components: tuple[str, ...]
    flat: bool
    timeline: bool
    c_calls: bool


@dataclass(eq=False)
class Region:
    label: str
    components: tuple[str, ...]
    identity: int = 0


@dataclass
class Part:
    """A stretch of the recording."""

    log: bytes | bytearray
    # At each end of a timeline scope, the newest node and event: this orders merged nodes among events.
    progress: list[tuple[int, int]] = field(default_factory=list)
    open_regions: list[Region] = field(default_factory=list)
    cleared: set[str] = field(default_factory=set)  # components

    @functools.cached_property
    def tables(self) -> Tables:
        from proflens.storage.log_reader import read_log

        return with_components(read_log(self.log))


def exclusive(method: _Method) -> _Method:
    """One thread at a time, and unseen by any recording."""

    def locked(self: Any, *arguments: object) -> Any:
        with self.lock:
            return native.call_unrecorded(method, self, *arguments)

    return cast(_Method, locked)


def can_record() -> bool:
    """Where the extension does not load, a library's measurements do nothing."""
    return extension.usable_by("compat.timemory", traces=True)


def new_recorder(measure: str) -> Recorder:
    return Recorder(Request([measure]), None, CodeSet(), role="main", logs=False)


class Recording:
    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.has_news = False  # since the output was last written
        self.blocks: list[Block] = []
        self.wrapped: list[frozenset[str]] = []  # the libraries of each running `function_wrappers`
        self._regions: list[Region] = []
        self._recorder: Recorder | None = None
        self._adapter: native.Adapter | None = None
        self._timeline = False
        self._progress: list[tuple[int, int]] = []
        self._finished: list[Part] = []

    @exclusive
    def enter(self, block: Block) -> None:
        self.blocks.append(block)
        self._start()

    @exclusive
    def leave(self, block: Block) -> None:
        if block in self.blocks:
            self.blocks.remove(block)
            self.apply()

    @exclusive
    def wrap(self, libraries: frozenset[str]) -> None:
        if not can_record():
            return
        for name in libraries:
            native.hook_wrappers(wrappers.NAMES.index(name))
        self.wrapped.append(libraries)
        self._start()

    @exclusive
    def unwrap(self, libraries: frozenset[str]) -> None:
        if libraries in self.wrapped:
            self.wrapped.remove(libraries)
            self.apply()

    @exclusive
    def open(self, label: str, names: tuple[str, ...]) -> Region:
        region = Region(label, names)
        if settings.enabled and can_record():
            region.identity = self._start().open_range(label, components.as_set(names))
            self._regions.append(region)
        return region

    @exclusive
    def close(self, region: Region) -> None:
        if self._adapter and region in self._regions:
            self._adapter.close_range(region.identity)
            self._regions.remove(region)

    @exclusive
    def apply(self) -> None:
        """Makes the recorder follow the innermost block and the settings."""
        if not self._adapter:
            return
        block = self.blocks[-1] if self.blocks and settings.enabled else None
        flat = settings.flat_profile or bool(block and block.flat)
        timeline = settings.timeline_profile or bool(block and block.timeline)
        wrapped = wrappers.as_set(frozenset().union(*self.wrapped) if settings.enabled else ())
        metrics = components.as_set(block.components if block else ())
        c_calls = bool(block and block.c_calls)
        newest = self._adapter.follow(bool(block), c_calls, flat, timeline, metrics, wrapped)
        if self._timeline and not timeline:
            self._progress[bisect_left(self._progress, (newest[0], 0)) :] = [newest]
        self._timeline = timeline

    @exclusive
    def parts(self) -> list[Part]:
        parts = self._finished[:]
        if self._recorder:
            parts.append(Part(self._recorder.snapshot(), self._progress[:], self._regions[:]))
        return parts

    @exclusive
    def clear(self, names: tuple[str, ...]) -> None:
        """Forgets these components, or all. What is open goes on."""
        blocks, regions, wrapped = self.blocks, self._regions, self.wrapped
        for region in reversed(regions):
            if self._adapter:
                self._adapter.close_range(region.identity)
        self.finish()
        for part in self._finished:
            part.cleared.update(names)
        if not names:
            self._finished, self.has_news = [], False
        for libraries in wrapped:
            self.wrap(libraries)
        for block in blocks:
            self.enter(block)
        for region in regions:
            region.identity = self._start().open_range(region.label, components.as_set(region.components))
        self._regions = regions

    @exclusive
    def finish(self) -> None:
        """Closes all that is open, and keeps the results."""
        if self._recorder:
            self._finished += [Part(log, self._progress) for _, log in self._recorder.stop()]
        self._recorder, self._adapter, self._timeline = None, None, False
        self.blocks, self._regions, self._progress, self.wrapped = [], [], [], []

    def _start(self) -> native.Adapter:
        if not self._adapter:
            self._recorder = new_recorder("calls")
            self._adapter = native.Adapter(self._recorder.session)
        self.has_news = True
        self.apply()
        return self._adapter


recording = Recording()
if hasattr(os, "register_at_fork"):  # Windows cannot fork
    os.register_at_fork(after_in_child=recording.__init__)  # type: ignore[misc]
