"""`@profile`, and what switches it on. While it is off, the extension is not even loaded."""

from __future__ import annotations

import os
import sys

from proflens.api.variables import measures_in
from proflens.base.errors import ProflensError
from proflens.base.measures import parse as parse_measures
from proflens.jobs import manifest
from proflens.recorder import code_objects, extension

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import TypeVar

    from proflens.api.profile import Profile

    T = TypeVar("T")

_VARIABLE = "PROFLENS"
_variables = {_VARIABLE}  # of every switch that has decorated something


def profile(target: T) -> T:
    """Selects a function, or all methods of a class, for measurement by line.

    ```python
    @proflens.profile
    def total(values):
        return sum(values)

    proflens.enable("time", "memory")
    total(range(1000))
    print(proflens.disable())
    ```

    It returns its target untouched, so it costs nothing per call and can stay in a library. It works above or
    below other decorators. Nothing is measured until `PROFLENS` is set, `enable()` is called or a recording
    runs.
    """
    return _decorate(target, _VARIABLE)


def switch(variable: str) -> Callable[[T], T]:
    """A `profile` that also obeys the environment variable `variable`, and `<variable>_SAVE_FILE`."""
    if not isinstance(variable, str) or not variable or "=" in variable or "\0" in variable:
        raise ProflensError(f"switch() takes the name of an environment variable, not {variable!r}")

    def profile(target: T) -> T:
        return _decorate(target, variable)

    return profile


def enable(*measures: str) -> None:
    """Measures every `@profile` function from now on, and reports at exit unless `disable()` comes first.

    The default measure is `exact`. Further calls, and `PROFLENS`, add their measures to the same report.
    """
    extension.require()
    from proflens.api.switched import switched

    switched.turn_on(parse_measures(measures), everything=True)
    switched.note_save_files(_variables)


def disable() -> Profile:
    """Ends what `enable()` or a variable began, and returns its profile instead of reporting it at exit."""
    extension.require()
    from proflens.api.switched import switched

    return switched.turn_off()


def _decorate(target: T, variable: str) -> T:
    codes = code_objects.code_of(target)
    if not codes and not callable(target) and not hasattr(target, "__get__"):
        raise ProflensError(f"@profile takes a function or a class, and no arguments; it got {target!r}")
    everywhere, here = measures_in(_VARIABLE), measures_in(variable)
    code_objects.decorated.update(codes)
    _variables.add(variable)
    if everywhere or here or manifest.VARIABLE in os.environ or "proflens.recorder.lifecycle" in sys.modules:
        if ((everywhere or here) and not extension.usable_by("@profile")) or extension.load_error():
            return target
        from proflens.api.switched import switched

        switched.decorate(codes, everywhere, here)
        switched.note_save_files(_variables)
    return target
