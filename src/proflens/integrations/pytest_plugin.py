"""The pytest entry point. Every pytest run loads it, so it imports nothing and hooks no test until used."""

from __future__ import annotations

import pytest

_NAME = "proflens-recorder"


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("proflens")
    group.addoption("--proflens", metavar="DIR", help="save a profile of each test in this folder")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        'proflens(peak="200 MiB", allocated="1 GiB"): fail the test if its memory goes over this budget',
    )
    if config.getoption("proflens") is not None and not config.getoption("help"):
        _activate(config)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_finish(session: pytest.Session) -> None:
    if any(item.get_closest_marker("proflens") for item in session.items):
        _activate(session.config)


def _activate(config: pytest.Config) -> None:
    if not config.pluginmanager.has_plugin(_NAME):
        from proflens.integrations.pytest_recorder import RecordingPlugin

        config.pluginmanager.register(RecordingPlugin(config), _NAME)
