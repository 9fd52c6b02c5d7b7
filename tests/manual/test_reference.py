"""The reference is current, and names all of the public surface, each name where a reader would look."""

import inspect
import re

import pytest
from manual_pages import DOCS, ROOT, sections
from surface import surface

import proflens
import reference
from reference.source import docstring

TIMEMORY = "python proflens.compat.timemory"


def page(name):
    return (DOCS / f"{name}.md").read_text()


def in_code(text):
    """The words between backticks, and those of titles."""
    text = re.sub(r"^```.*", "", text, flags=re.MULTILINE)
    spans = [*re.findall(r"`([^`]+)`", text), *re.findall(r"^#+ (.*)", text, re.MULTILINE)]
    return {word for span in spans for word in re.findall(r"[\w-]+", span)}


def test_the_generated_pages_are_current():
    assert {path.name: path.read_text() for path in reference.FOLDER.iterdir()} == reference.pages(), (
        "run `make docs`"
    )


def test_help_on_range_says_what_the_reference_does():
    native = (ROOT / "native" / "bindings" / "range_type.cpp").read_text()
    assert f'R"doc({docstring("proflens.recorder._native", "Range")})doc"' in native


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
        (r"python proflens(?!\.compat)", "reference/api"),
        (rf"{TIMEMORY}(\.(bundle|profiler|region|signals|tools|trace|util))?$", "reference/api"),
        (r"command|value variable", "reference/commands"),
        (r"value component", "reference/components"),
        (r"csv |pandas |json$", "reference/json"),
        (r"value (gate|budget)", "comparing"),
        (r"value wrap", "libraries"),
        (r"value measure", "measures"),
        (r"value finding", "findings"),
    ],
)
def test_names(prefix, pages):
    assert missing(prefix, lambda scope: page(pages)) == []


def test_each_json_key_is_in_its_own_section_or_among_the_common_ones():
    parts = sections(DOCS / "reference" / "json.md")
    assert missing("json ", lambda scope: parts["Common keys"] + parts[re.split(r"[ .]", scope)[1]]) == []


def test_tables_of_the_file():
    tables = {scope.removeprefix("table ") for scope in surface() if scope.startswith("table ")}
    assert tables and tables - in_code(page("reference/tables") + page("file-format")) == set()


def test_signatures_are_given_as_they_are():
    functions = {name: getattr(proflens, name) for name in {*proflens.__all__} - {"Profile", "ProflensError"}}
    functions |= {name: method for name, method in vars(proflens.Profile).items() if name[0] != "_"}
    for name, function in functions.items():
        parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
        bare = inspect.Signature([parameter.replace(annotation=parameter.empty) for parameter in parameters])
        assert f"`{name}{bare}`" in page("reference/api")
