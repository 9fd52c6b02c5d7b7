"""The Python API, from signatures and docstrings."""

import ast
import importlib
import inspect
from collections.abc import Iterator

import proflens
from proflens.compat.timemory import _settings
from proflens.integrations import transforms
from reference.source import definition, docstring, in_code, signature

_FIRST = ("record", "profile", "enable", "disable", "switch", "Range", "mark", "profile_model", "load")
_TIMEMORY = ("", ".profiler", ".trace", ".bundle", ".util", ".region", ".signals", ".tools")


def page() -> Iterator[str]:
    yield "# Python API"
    yield "The names on this page, and `proflens.__version__`, are public. All else may change."
    homes = proflens._HOMES | {"Range": "proflens.recorder._native", "mark": "proflens.annotations.marks"}
    for name in dict.fromkeys([*_FIRST, *proflens.__all__]):
        yield from _entry(homes[name], name)
    yield "## Transforms"
    yield docstring(transforms.__name__)
    yield f"They are in `{transforms.__name__}`:"
    steps = sorted(transforms.__all__, key=lambda name: definition(transforms.__name__, name).body[0].lineno)
    yield "\n".join(
        f"- `{name}({', '.join(inspect.signature(getattr(transforms, name)).parameters)})`: "
        f"{docstring(transforms.__name__, name)}"
        for name in steps
    )
    yield "## Notebooks"
    yield docstring("proflens.integrations.ipython")
    yield "## timemory"
    yield "`proflens.compat.timemory` has these. See docs/moving.md#timemory."
    yield "\n".join(_timemory())


def _entry(module: str, name: str) -> Iterator[str]:
    node = definition(module, name)
    methods = {part.name: part for part in node.body if isinstance(part, ast.FunctionDef)}
    call = node if isinstance(node, ast.FunctionDef) else methods.get("__init__")
    yield f"## {name}"
    if call and name != "Profile":  # only proflens makes one
        yield f"`{name}{signature(call)}`"
    yield ast.get_docstring(node) or ""
    for method in methods.values():
        if not method.name.startswith("_") and (text := ast.get_docstring(method)):
            yield from (f"### {name}.{method.name}", f"`{method.name}{signature(method)}`", text)


def _timemory() -> Iterator[str]:
    modules = {part: importlib.import_module(f"proflens.compat.timemory{part}").__all__ for part in _TIMEMORY}
    below = {name for part, names in modules.items() if part for name in (part[1:], *names)}
    yield f"- At the top: {in_code(name for name in modules.pop('') if name not in below)}"
    for part, names in modules.items():
        yield f"- `{part[1:]}`: {in_code(names)}"
    yield "- `component`: each one as a name (`wall_clock`) and a class (`WallClock`)"
    yield f"- `settings`: {in_code(_settings._SUPPORTED)}"
