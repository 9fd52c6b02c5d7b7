"""Notices about names in `include` and `exclude` that stand for no code, as misspelt ones do.

Only namespaces and folders are looked into: asking for an attribute could import or compute something.
"""

from __future__ import annotations

import os
import sys

from proflens.base import notices
from proflens.recorder import code_objects

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from types import FunctionType, ModuleType

    from proflens.recorder.request import Request
else:
    FunctionType, ModuleType = type(lambda: None), type(sys)


def find(request: Request) -> Iterator[notices.Sentence]:
    main = sys.modules.get("__main__")
    modules = sys.modules | {getattr(getattr(main, "__spec__", None), "name", "__main__"): main}
    for action, targets in (("including", request.include), ("excluding", request.exclude)):
        for name in targets.names:
            if name in modules or os.path.abspath(name) in targets.paths:
                continue
            top = name.partition(".")[0]
            found = _look_up(name, modules.get(top), modules) if top in modules else None
            if found is None and _look_up(f"__main__.{name}", main, modules) is not None:
                continue
            # Excluding a package that is installed, and that only workers may import, is no mistake.
            if found is None and not (action == "excluding" and top not in modules and _is_in(sys.path, top)):
                yield notices.NAME_NOT_IMPORTED(name=name, action=action)
            elif modules.get(top) is not main and (own_name := _name_at_definition(found, name)):
                yield notices.NAME_IS_ALIAS(name=name, own_name=own_name, action=action)


def _look_up(name: str, found: object, modules: dict[str, ModuleType | None]) -> object:
    """`found` is what the first part names. Returns True where the rest cannot be checked."""
    path, *parts = name.split(".")
    for part in parts:
        if not isinstance(found, type | ModuleType):
            return None if found is None else True
        path, names = f"{path}.{part}", vars(found)
        found = modules.get(path) or names.get(part)
        if found is None and _is_in(names.get("__path__", ()), part):
            return True
    return found


def _is_in(folders: list[str], module: str) -> bool:
    places = [os.path.join(folder, module) for folder in folders if isinstance(folder, str)]
    return any(os.path.isdir(place) or os.path.exists(f"{place}.py") for place in places)


def _name_at_definition(found: object, name: str) -> str | None:
    """Code goes by the module that defines it. None if `name` covers any of it."""
    if not isinstance(found, type | FunctionType):
        return None
    names = [
        f"{function.__globals__.get('__name__')}.{function.__code__.co_qualname}"
        for function in code_objects.functions_of(found)
    ]
    if any(f"{own}.".startswith(f"{name}.") or own.startswith("__main__.") for own in names):
        return None
    if isinstance(found, type):
        names = [own.rpartition(".")[0] for own in names if f".{found.__qualname__}." in own]
    return names[-1] if names else None
