"""The catalogue of notices, and the places that use it."""

import ast
from string import Formatter

from manual_pages import ROOT

from reference.notices import CATALOGUE


def test_each_notice_is_used_with_its_own_fields():
    """Most are for rare failures, where a wrong field would raise into the program."""
    used = {
        (node.func.attr, frozenset(keyword.arg for keyword in node.keywords))
        for path in (ROOT / "src").rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Call) and getattr(node.func, "attr", None) in CATALOGUE
    }
    assert used == {
        (name, frozenset(field for _, field, _, _ in Formatter().parse(entry.template) if field))
        for name, entry in CATALOGUE.items()
    }
