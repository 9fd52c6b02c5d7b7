"""A capped, breadth-first search from the program's variables, through objects and autograd graphs."""

from __future__ import annotations

import sys
from itertools import pairwise

from proflens.recorder import _native
from proflens.recorder.probes.memory_inspector.arrays import Arrays, is_data_frame
from proflens.recorder.probes.memory_inspector.references import (
    MOST_ITEMS,
    Children,
    attributes_of,
    container_type,
    is_node,
    is_users_name,
    length_of,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from types import CodeType
    from typing import Any

    from proflens.recorder._native import Session, _Frame
    from proflens.recorder.probes.memory_inspector.references import Step

    # A frame's address, or 0 for a global; its code or its module's name; and the variable.
    Origin = tuple[int, CodeType | str, str]

SEARCHED_OBJECTS = 60_000
_FUNCTION = 1  # of co_flags
_LEAVES = {
    int,
    float,
    bool,
    complex,
    type(None),
    type(len),
    type((lambda: None).__code__),
    type(sys._getframe()),
}


def _roots_of(frames: list[_Frame]) -> list[tuple[Origin, Any]]:
    roots: list[tuple[Origin, Any]] = [
        ((address, code, name), value) for address, code, _, variables in frames for name, value in variables
    ]
    # A script that has ended leaves only its globals.
    modules = [frame[2] for frame in frames] or [attributes_of(sys.modules.get("__main__"))]
    for names in {id(names): names for names in modules}.values():
        roots += [((0, names.get("__name__", ""), name), value) for name, value in list(names.items())]
    return [root for root in roots if type(root[0][2]) is str and not root[0][2].startswith("__")]


def _roots_among(objects: list[Any]) -> list[tuple[Origin, Any]]:
    """The variables of any thread, module or class that are among these, the user's first."""
    ids = set(map(id, objects))
    frames = _native.all_frames()
    spaces = [frame[2] for frame in frames] + [attributes_of(module) for module in list(sys.modules.values())]
    roots: list[tuple[Origin, Any]] = []
    for names in {id(names): names for names in spaces if id(names) in ids}.values():
        module = names.get("__name__", "")
        roots += [((0, module, name), value) for name, value in list(names.items()) if id(value) in ids]
    for address, code, _, variables in frames:
        if code.co_flags & _FUNCTION:
            roots += [((address, code, name), value) for name, value in variables if id(value) in ids]
    for kind in (value for value in objects if issubclass(type(value), type)):
        roots.append(
            ((0, attributes_of(kind).get("__module__", ""), type.__dict__["__name__"].__get__(kind)), kind)
        )
    modules = {address: names.get("__name__") for address, _, names, _ in frames}
    roots = [root for root in roots if type(root[0][2]) is str and not root[0][2].startswith("__")]
    return sorted(roots, key=lambda root: not is_users_name(modules.get(root[0][0], root[0][1])))


class Walk:
    """`values` are the objects met so far, and `parents` the position of the one that led to each."""

    def __init__(
        self,
        session: Session,
        arrays: Arrays,
        limit: int,
        *,
        graphs: bool,
        ends_at: Callable[[object], bool] | None = None,
        among: list[Any] | None = None,
        roots: list[tuple[Origin, Any]] | None = None,
        items: int = MOST_ITEMS,
    ) -> None:
        self._session, self._limit, self._ends_at = session, limit, ends_at
        self.arrays, self.children = (
            arrays,
            Children(arrays, graphs=graphs, libraries=among is not None, items=items),
        )
        self.values: list[Any] = []
        self.parents: list[int] = []
        self.origins: list[Origin] = []
        self.capped = False
        self._seen: set[int] = set()
        self._among = None if among is None else set(map(id, among))
        self._steps: dict[int, dict[int, Step]] = {}
        self._is_the_users = roots is None
        for origin, value in _roots_of(session.running_frames()) if roots is None else roots:
            if self._meet(value, -1):
                self.origins.append(origin)

    @classmethod
    def back(cls, session: Session, arrays: Arrays, ancestors: list[Any]) -> Walk:
        """Down again through what `trace_back` has found, from wherever that began, also in a library."""
        return cls(
            session, arrays, SEARCHED_OBJECTS, graphs=False, among=ancestors, roots=_roots_among(ancestors)
        )

    @classmethod
    def from_all_functions(cls, session: Session, arrays: Arrays) -> Walk:
        """From the variables of every running function, a library's too. It is far cheaper than `back`."""
        frames = (frame for frame in _native.all_frames() if frame[1].co_flags & _FUNCTION)
        roots: list[tuple[Origin, Any]] = [
            ((address, code, name), value) for address, code, _, names in frames for name, value in names
        ]
        return cls(session, arrays, SEARCHED_OBJECTS // 4, graphs=False, roots=roots, items=100)

    def library_of(self, origin: Origin) -> str | None:
        """The module that a variable belongs to, unless that is the user's."""
        if self._is_the_users:
            return None
        address, scope, _ = origin
        frames = (names.get("__name__") for at, _, names, _ in _native.all_frames() if at == address)
        module = next(frames, None) if address else scope
        return module if type(module) is str and not is_users_name(module) else None

    def _meet(self, value: Any, parent: int) -> bool:
        kind = type(value)
        if (type(kind) is type and kind in _LEAVES) or id(value) in self._seen:
            return False
        if (kind is str and len(value) < 4096) or (self._among is not None and id(value) not in self._among):
            return False
        self._seen.add(id(value))
        self.values.append(value)
        self.parents.append(parent)
        return True

    def __iter__(self) -> Iterator[tuple[int, Any]]:
        examined = 0
        for index, value in enumerate(self.values):
            yield index, value
            if self._ends_at and self._ends_at(value):
                continue
            if examined < self._limit:
                for child in (children := self.children(value)):
                    self._meet(child, index)
                examined += len(children) // 8 + 1
            else:
                self.capped = True
            if index >= self._limit:
                self.capped = True
                return

    def find(self, addresses: set[int]) -> dict[int, int]:
        """The position of the nearest object that uses each of these blocks."""
        found: dict[int, int] = {}
        for index, value in self:
            for address in addresses.intersection(self.arrays.blocks_of(value)):
                found.setdefault(address, index)
            if len(found) == len(addresses):
                break
        return found

    def path(self, index: int) -> list[int]:
        """From a variable down to this object."""
        path = [index]
        while self.parents[path[-1]] >= 0:
            path.append(self.parents[path[-1]])
        return path[::-1]

    def step(self, index: int) -> Step:
        """How its parent leads to it."""
        parent = self.parents[index]
        if parent not in self._steps:
            self._steps[parent] = {
                id(child): step for step, child in self.children.with_steps(self.values[parent])
            }
        return self._steps[parent].get(id(self.values[index]), ("child", -1))

    def text(self, index: int, any_item_of: int = -1) -> str:
        """The path as an expression. What follows the object at `any_item_of` is written as `[*]`."""
        path = self.path(index)
        address, _, text = origin = self.origins[path[0]]
        if not address and (library := self.library_of(origin)):
            text = f"{library}.{text}"
        in_attributes = False
        for parent, child in pairwise(path):
            if self.arrays.torch and is_node(self.values[parent]):
                return f"{text} > {self._graph_text(path[path.index(parent) :])}"
            if is_data_frame(self.values[parent]):  # it is named as a whole
                break
            how, key = self.step(child)
            if parent == any_item_of and length_of(self.values[parent]) is not None:
                text += "[*]"
            elif how == "attribute" and key in ("__dict__", "_modules", "_parameters", "_buffers"):
                in_attributes = True  # torch's modules show these three as attributes too
                continue
            elif how == "item" and in_attributes and type(key) is str:
                if key in ("_modules", "_parameters", "_buffers"):
                    continue
                text += f"[{key}]" if key.isdecimal() else self._attribute_text(key)
            elif how == "attribute":
                text += self._attribute_text(str(key))
            elif length_of(self.values[parent]) is not None:
                text += self._item_text(self.values[parent], key) if how == "item" else "[...]"
            in_attributes = False
        return text

    def _attribute_text(self, name: str) -> str:
        """No code can spell one that is not an identifier, so it came from data, as in `Namespace(**row)`."""
        return f".{name}" if name.isidentifier() or self._session.is_public_key(name) else "[...]"

    def _item_text(self, container: object, key: object) -> str:
        is_public = container_type(container) is not dict or self._session.is_public_key(key)
        return f"[{key!r}]" if is_public else "[...]"

    def _graph_text(self, path: list[int]) -> str:
        last = max(position for position, index in enumerate(path[:-1]) if is_node(self.values[index]))
        node, held = self.values[path[last]], self.values[path[last + 1]]
        places = [f"saved {name}" for name, tensor in self.children.saved(node) if tensor is held]
        places += [f"ctx.{name}" for name, value in attributes_of(node).items() if value is held]
        return " > ".join([type(node).__name__, *places[:1]])
