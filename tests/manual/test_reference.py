"""The reference names all of the public surface, each name where a reader would look for it."""

import inspect
import re

import pytest
from manual_pages import DOCS, sections
from surface import surface

import proflens

TIMEMORY = "python proflens.compat.timemory"


def page(name):
    return (DOCS / f"{name}.md").read_text()


def in_code(text):
    """The words between backticks, and those of titles."""
    text = re.sub(r"^```.*", "", text, flags=re.MULTILINE)
    spans = [*re.findall(r"`([^`]+)`", text), *re.findall(r"^#+ (.*)", text, re.MULTILINE)]
    return {word for span in spans for word in re.findall(r"[\w-]+", span)}


def missing(prefix, text_for):
    found = {scope: names for scope, names in surface().items() if re.match(prefix, scope)}
    assert found
    return sorted(
        (scope, name)
        for scope, names in found.items()
        for name in names
        if not set(re.findall(r"[\w-]+", name)) <= in_code(text_for(scope))
    )


@pytest.mark.parametrize(
    ("prefix", "pages"),
    [
        (r"python proflens(?!\.compat)|value (wrap|budget)", "api"),
        (rf"{TIMEMORY}(\.(bundle|profiler|region|signals|tools|trace|util))?$", "moving"),
        (r"command plot --view", "reports"),
        (r"command(?! plot --view)|value (gate|variable)", "commands"),
        (r"value (measure|component)", "measures"),
        (r"value finding", "findings"),
        (r"csv |pandas |json$", "json"),
    ],
)
def test_names(prefix, pages):
    assert missing(prefix, lambda scope: page(pages)) == []


def test_each_json_key_is_in_its_own_section_or_among_the_common_ones():
    parts = sections(DOCS / "json.md")
    assert missing("json ", lambda scope: parts["Common keys"] + parts[re.split(r"[ .]", scope)[1]]) == []


def test_tables_of_the_file():
    tables = {scope.removeprefix("table ") for scope in surface() if scope.startswith("table ")}
    assert tables and tables - in_code(page("file-format")) == set()


def test_signatures_are_given_as_they_are():
    functions = {name: getattr(proflens, name) for name in {*proflens.__all__} - {"Profile", "ProflensError"}}
    functions |= {name: method for name, method in vars(proflens.Profile).items() if name[0] != "_"}
    reference = page("api") + page("traces")
    for name, function in functions.items():
        parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
        bare = inspect.Signature([parameter.replace(annotation=parameter.empty) for parameter in parameters])
        assert f"`{name}{bare}`" in reference
