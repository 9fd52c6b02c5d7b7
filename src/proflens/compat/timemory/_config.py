"""`profiler.config` and `trace.config`: which functions are listed, and how they are labelled.

They apply when results are read, as `max_depth` does, so to earlier entries too. Unlike timemory, they do not
skip the user's own `__init__.py` and `__main__.py`.
"""

import os
import re
from typing import Any

from proflens.base.errors import ProflensError
from proflens.compat.timemory._warn import unsupported
from proflens.recorder.extension import native

_STANDARD_LIBRARY = re.escape(os.path.dirname(os.__file__))
_LISTS = {
    "only_functions": (),
    "only_filenames": (),
    "skip_functions": ("^<.*>$", "^(__exit__|_handle_fromlist|_shutdown|_get_sep)$"),
    "skip_filenames": ("^<frozen ", rf"^{_STANDARD_LIBRARY}/(functools|threading|json/(en|de)coder)\.py$"),
}
_FIXED = {"include_args": False, "include_internal": False, "verbosity": 0}


class Config:
    """Assigning to one of the lists of regular expressions adds to it."""

    def __init__(self, with_places: bool) -> None:
        vars(self).update(_FIXED, **{name: list(patterns) for name, patterns in _LISTS.items()})
        vars(self).update(trace_c=False, max_stack_depth=65535, full_filepath=False)
        vars(self).update(include_line=with_places, include_filename=with_places)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"timemory's config has no option {name!r}")

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _LISTS:
            added = [value] if isinstance(value, str) else list(value)
            value = list(
                dict.fromkeys(vars(self)[name] + [native.call_unrecorded(_checked, text) for text in added])
            )
        elif name not in vars(self) or value != _FIXED.get(name, value):
            unsupported(f"config.{name}")
        vars(self)[name] = value

    def lists(self, function: str, file: str) -> bool:
        return all(
            not _matches(skipped, text) and (not only or _matches(only, text))
            for text, only, skipped in (
                (function, self.only_functions, self.skip_functions),
                (file, self.only_filenames, self.skip_filenames),
            )
        )

    def place(self, file: str, line: int | None) -> str:
        """`[file.py:12]`, or as much of it as is asked for."""
        parts = [file if self.full_filepath else os.path.basename(file)] * bool(self.include_filename)
        parts += [str(line)] * bool(self.include_line)
        return f"[{':'.join(parts)}]" if file and parts else ""


def _checked(pattern: str) -> str:
    try:
        return re.compile(pattern).pattern
    except re.error as error:
        raise ProflensError(f"{pattern!r} is not a regular expression: {error}") from None


def _matches(patterns: list[str], text: str) -> bool:
    return any(re.search(pattern, text) for pattern in patterns)
