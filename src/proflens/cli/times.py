"""Times on the command line, such as 30s or 1h30m, and the options that choose a stretch of a run."""

import argparse
import re

from proflens.model.stretch import Stretch

_UNITS = {"us": 10**3, "ms": 10**6, "s": 10**9, "min": 60 * 10**9, "m": 60 * 10**9, "h": 3600 * 10**9}
_UNITS["d"] = 24 * _UNITS["h"]
_NUMBER = r"(\d{1,15}(?:\.\d*)?|\.\d+)"
_PART = re.compile(rf"{_NUMBER} ?({'|'.join(_UNITS)})", re.ASCII)
_LONGEST_NS = 3650 * _UNITS["d"]


def _nanoseconds(text: str) -> int:
    """A bare number is seconds."""
    written = text.strip() + "s" * bool(re.fullmatch(_NUMBER, text.strip(), re.ASCII))
    if not written or _PART.sub("", written):
        raise argparse.ArgumentTypeError(f"{text!r} is not a time, such as 500ms, 30s, 5m or 1h30m")
    return min(
        round(sum(float(number) * _UNITS[unit] for number, unit in _PART.findall(written))), _LONGEST_NS
    )


def duration(text: str) -> int:
    if not (nanoseconds := _nanoseconds(text)):
        raise argparse.ArgumentTypeError(f"{text!r} is no time at all")
    return nanoseconds


def _last(text: str) -> Stretch:
    return Stretch(-duration(text), None)


def _between(text: str) -> Stretch:
    start, colon, end = text.partition(":")
    if not colon or ":" in end:
        raise argparse.ArgumentTypeError(f"{text!r} is not two times from the run's start, such as 60s:90s")
    stretch = Stretch(_nanoseconds(start) if start else 0, _nanoseconds(end) if end else None)
    if stretch.end_ns is not None and stretch.end_ns <= stretch.start_ns:
        raise argparse.ArgumentTypeError(f"{text!r} does not end after it starts")
    return stretch


def add_stretch_options(parser: argparse.ArgumentParser, more_help: str = "") -> None:
    """They gather in `stretches`, in the order given."""
    for flag, parse, metavar, help in (
        ("--last", _last, "TIME", "only the end of the run, as in 30s or 5m"),
        (
            "--between",
            _between,
            "FROM:TO",
            "only this stretch of the run, as in 60s:90s, :90s or 60s:",
        ),
    ):
        parser.add_argument(
            flag,
            dest="stretches",
            action="append",
            default=[],
            type=parse,
            metavar=metavar,
            help=help + more_help,
        )
