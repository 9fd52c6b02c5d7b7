"""The catalogue of notices, its page, and the places that use it."""

import ast
from string import Formatter

import notices_page
from manual_pages import ROOT


def test_the_page_is_current():
    assert notices_page.PAGE.read_text() == notices_page.text(), "run python tests/notices_page.py"


def test_each_notice_is_used_with_its_own_fields():
    """Most are for rare failures, where a wrong field would raise into the program."""
    used = {
        (node.func.attr, frozenset(keyword.arg for keyword in node.keywords))
        for path in (ROOT / "src").rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Call) and getattr(node.func, "attr", None) in notices_page.CATALOGUE
    }
    assert used == {
        (name, frozenset(field for _, field, _, _ in Formatter().parse(entry.template) if field))
        for name, entry in notices_page.CATALOGUE.items()
    }
