"""Saying once what the adapter cannot do."""

import os
import sys
import warnings
from collections.abc import Iterable

from proflens.recorder.extension import native
from proflens.recorder.settings import OWN_FOLDER

_said: set[str] = set()


def warn_once(sentence: str) -> None:
    if sentence in _said:
        return
    _said.add(sentence)
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_code.co_filename.startswith(OWN_FOLDER + os.sep):
        frame, level = frame.f_back, level + 1
    native.call_unrecorded(warnings.warn, f"proflens.compat.timemory: {sentence}", UserWarning, level)


def unsupported(what: str) -> None:
    warn_once(f"{what} is not supported, and has no effect")


def unsupported_options(owner: str, options: Iterable[str]) -> None:
    for option in options:
        unsupported(f"the option {option} of {owner}")
