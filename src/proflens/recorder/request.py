"""What the user asked to record, checked, in a form that child processes can inherit."""

from __future__ import annotations

import os

from proflens.base import commands, measures
from proflens.base.errors import ProflensError
from proflens.base.options import as_list
from proflens.recorder import code_objects, components, wrappers

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from types import CodeType
    from typing import Any, Protocol

    class Window(Protocol):
        """What recorders and probes tell the window of `--steps`, which is in step_window.py."""

        next_change: int  # the number of steps at which it opens, or closes

        def recording_began(self, context: Any) -> None: ...
        def steps_are_followed(self, context: Any, watch: Any) -> None: ...
        def step_reached(self, number: int, sign: int, optimizer: int) -> None: ...


class Targets:
    """What `include` or `exclude` names."""

    def __init__(self, given: object = (), option: str = "include") -> None:
        self.names: list[str] = []  # dotted: packages, modules, classes and functions
        self.paths: list[str] = []
        self.codes: list[CodeType] = []
        self.code_names: list[str] = []  # stand in for `codes` in a process that was not forked
        for target in as_list(given):
            self._add(target, option)

    def _add(self, target: object, option: str) -> None:
        if isinstance(target, str | os.PathLike):
            self._add_text(os.fsdecode(target), option, is_path=not isinstance(target, str))
        elif isinstance(target, type(os)):
            self.names.append(target.__name__)
        elif functions := code_objects.functions_of(target):
            self.codes += code_objects.code_of(target)
            self.code_names += [f"{f.__module__}.{f.__code__.co_qualname}" for f in functions]
        elif not isinstance(target, type):
            raise ProflensError(
                f"cannot {option} {target!r}: not a Python function, a class, a module, a name or a path"
            )

    def _add_text(self, text: str, option: str, is_path: bool) -> None:
        path, name = os.path.expanduser(text), text.replace(":", ".")
        is_name = not is_path and all(part.isidentifier() for part in name.split("."))
        if os.path.exists(path):
            self.paths += [os.path.abspath(path), os.path.realpath(path)]
        elif not is_name or text.endswith(".py"):
            raise ProflensError(f"cannot {option} {text!r}: no such file or folder, and not a module's name")
        if is_name and not text.endswith(".py"):
            self.names.append(name)

    def portable(self) -> dict[str, list[str]]:
        return {"names": self.names, "paths": self.paths, "code_names": self.code_names}


class Request:
    def __init__(
        self,
        asked: Iterable[object] = (),
        *,
        include: object = (),
        exclude: object = (),
        metrics: object = (),
        flat: bool = False,
        timeline: bool = False,
        wrap: object = (),
        max_depth: int | None = None,
        keep_private: bool = False,
        only_decorated: bool = False,
        steps: str | None = None,
    ) -> None:
        self.asked = measures.parse(asked)
        self.include = Targets(include, "include")
        self.exclude = Targets(exclude, "exclude")
        self.metrics = components.parse(metrics)
        self.flat = bool(flat)
        self.timeline = bool(timeline)
        self.wrap = wrappers.parse(as_list(wrap))
        if max_depth is not None and (not isinstance(max_depth, int) or max_depth < 1):
            raise ProflensError(f"max_depth must be a whole number of 1 or more, not {max_depth!r}")
        self.max_depth = max_depth
        self.keep_private = bool(keep_private) or commands.is_private_kept()
        self.only_decorated = only_decorated
        if not self.asked:
            needs_events = self.timeline or self.metrics or self.flat or max_depth or only_decorated
            self.asked = measures.parse(["exact" if needs_events else "samples"])
        if self.flat and "samples" in self.asked and not self.asked & {"calls", "memory"}:
            raise ProflensError("flat needs traced calls: measure `exact` or `calls`, or name no measure")
        self.steps = None if steps is None else _steps(steps)
        if self.steps and measures.FREE_THREADED:
            raise ProflensError("--steps needs a Python with a GIL; leave it out to record the whole job")
        self.window: Window | None = None  # set in each process of the job
        self.max_nodes = _limit("PROFLENS_MAX_NODES", 100_000)
        self.max_events = _limit("PROFLENS_MAX_EVENTS", 4_000_000)

    @property
    def measures(self) -> frozenset[str]:
        return measures.in_effect(self.asked | {"modules"} if self.steps else self.asked)

    def portable(self) -> dict[str, Any]:
        """Plain data. Components that are Python callables stay behind."""
        return vars(self) | {
            "include": self.include.portable(),
            "exclude": self.exclude.portable(),
            "metrics": [metric for metric in self.metrics if isinstance(metric, str)],
        }

    @classmethod
    def from_portable(cls, fields: dict[str, Any]) -> Request:
        request = cls.__new__(cls)
        vars(request).update(fields, include=Targets(), exclude=Targets())
        for option in ("include", "exclude"):
            targets = getattr(request, option)
            targets.names = fields[option]["names"] + fields[option]["code_names"]
            targets.paths = fields[option]["paths"]
        return request


def _steps(text: str) -> tuple[int, int]:
    first, colon, end = (part.strip() for part in text.partition(":"))
    numbers = [int(part) for part in (first or "0", end) if part.isdecimal() and len(part) < 18]
    if not colon or len(numbers) < 2 or numbers[0] >= numbers[1]:
        raise ProflensError(
            f"--steps takes the first step and a later one to stop at, as in 100:110, not {text!r}"
        )
    return numbers[0], numbers[1]


def _limit(variable: str, default: int) -> int:
    text = os.environ.get(variable, "").strip() or str(default)
    if not text.isdecimal() or not 0 < int(text) < 2**29:
        raise ProflensError(f"{variable} must be a whole number from 1 to {2**29 - 1}, not {text!r}")
    return int(text)
