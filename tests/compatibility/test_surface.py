"""surface.txt pins the public names, so that none changes or goes without its step in the changelog."""

from kept_profiles import FOLDER
from surface import surface


def entries(scopes):
    return {(scope, name) for scope, names in scopes for name in ("", *names)}


def pinned():
    lines = (line.partition(" |") for line in (FOLDER / "surface.txt").read_text().splitlines())
    return entries((scope, names.split()) for scope, _, names in lines)


def test_nothing_public_has_changed_or_gone():
    assert sorted(pinned() - entries(surface().items())) == []


def test_all_that_is_public_is_pinned():
    added = sorted(entries(surface().items()) - pinned())
    assert added == [], "if this is meant: python tests/surface.py > tests/compatibility/surface.txt"
