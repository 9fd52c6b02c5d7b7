import re

import pytest
from manual_pages import DOCS, PAGES, ROOT, prose


def links(page):
    text = re.sub(r"`[^`]*`", "", prose(page))
    return [target for target in re.findall(r'(?:\]\(|src=")([^)"]+)', text) if "://" not in target]


def anchors(page):
    titles = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def leads_somewhere(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    assert [link for link in links(page) if not leads_somewhere(page, link)] == []


def test_the_readme_leads_to_every_page():
    linked = {(PAGES[0].parent / link.partition("#")[0]) for link in links(PAGES[0])}
    assert set(DOCS.rglob("*.*")) - linked == set()
