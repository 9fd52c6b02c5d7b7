"""The recording options that `proflens run` and the notebook magics share."""

import argparse
import os
from typing import Any

from proflens.base import measures
from proflens.recorder import wrappers
from proflens.recorder.request import Request

_DEFAULT = "samples, or exact with --metrics, --flat, --timeline or --max-depth"


def add_recording_options(parser: argparse.ArgumentParser) -> None:
    def repeatable(flag: str, metavar: str, help: str) -> None:
        parser.add_argument(flag, action="append", default=[], metavar=metavar, help=help)

    repeatable("--measure", "LIST", f"any of {', '.join(measures.NAMES)} (default: {_DEFAULT})")
    add_selection_options(parser)
    repeatable("--metrics", "LIST", "components for each call and range; `proflens doctor` lists them")
    repeatable("--wrap", "LIST", f"also record calls into any of {', '.join(wrappers.NAMES)}")
    add = parser.add_argument
    add("--flat", action="store_true", help="count calls by function, not by caller; their times overlap")
    add("--timeline", action="store_true", help="keep every call and memory event")
    add("--max-depth", type=int, metavar="N", help="count deeper calls as their caller's self time")
    add_privacy_option(parser)


def add_privacy_option(parser: argparse.ArgumentParser) -> None:
    help = "keep whole command lines and source files, which may hold passwords"
    parser.add_argument("--keep-private", action="store_true", help=help)


def request_from(arguments: argparse.Namespace, steps: str | None = None) -> Request:
    return Request(
        arguments.measure,
        **selection_from(arguments),
        metrics=arguments.metrics,
        flat=arguments.flat,
        timeline=arguments.timeline,
        wrap=arguments.wrap,
        max_depth=arguments.max_depth,
        keep_private=arguments.keep_private,
        steps=steps,
    )


def add_selection_options(parser: argparse.ArgumentParser) -> None:
    for flag, help in (
        ("--include", "also measure the lines of this package, module, function or path"),
        ("--exclude", "give it no lines or calls, even if included; what it calls is still measured"),
    ):
        parser.add_argument(flag, action="append", default=[], metavar="WHAT", help=help)


def selection_from(arguments: argparse.Namespace) -> dict[str, Any]:
    return {"include": _split(arguments.include), "exclude": _split(arguments.exclude)}


def _split(values: list[str]) -> list[str]:
    return [
        part for value in values for part in ([value] if os.path.exists(value) else value.split(",")) if part
    ]
