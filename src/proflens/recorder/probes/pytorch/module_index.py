"""Which model a called module belongs to, and under which path. Modules are only ever held weakly."""

from __future__ import annotations

import weakref
from collections import deque
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from proflens.recorder import _native
from proflens.recorder.probes.pytorch import registered

if TYPE_CHECKING:
    from proflens.base.metadata import ModuleRow

_MAX_ROWS = 50_000
_MAX_NAMESAKES = 64  # models of one class; further ones share the last one's rows
_SEARCHES = 8  # of the heap, for the model that holds a module; each takes some tens of milliseconds


class ModuleInfo:
    """A row of the report."""

    def __init__(self, number: int, model: str, path: str, parent: ModuleInfo | None) -> None:
        self.number, self.model, self.path, self.parent = number, model, path, parent
        self.children: dict[str, ModuleInfo] = {}
        self.module: Any = lambda: None
        self.class_name = ""
        self.compiled = False
        self.parameters = 0
        self.device: str | None = None

    def row(self) -> ModuleRow:
        return {
            "model": self.model,
            "path": self.path,
            "class_name": self.class_name,
            "compiled": self.compiled,
            "parameters": self.parameters,
            "device": self.device,
        }


class ModuleIndex:
    def __init__(self, torch: Any, may_search: bool) -> None:
        self._torch = torch
        self.all = [ModuleInfo(0, "", "", None)]  # the first stands for what is outside every module
        self.version = 0
        self.full = False
        self._roots: dict[str, list[ModuleInfo]] = {}  # by class
        self._by_identity: dict[int, ModuleInfo] = {}
        self._searches = _SEARCHES if may_search else 0

    def find(self, caller: ModuleInfo, module: Any) -> ModuleInfo | None:
        """None when there is no room for more."""
        self.full = len(self.all) >= _MAX_ROWS
        if self.full:
            return self._known(module)
        info = self._below(caller, module) if caller.number else self._at_top(module)
        info.module = weakref.ref(module)
        return info

    def add_only_model(self, module: Any) -> None:
        """It is a root, whatever else holds it."""
        self._searches = 0
        self._add_model(module)

    def _add_model(self, module: Any) -> ModuleInfo:
        kind = _class_name(module)
        namesakes = self._roots.setdefault(kind, [])
        if len(namesakes) < _MAX_NAMESAKES:
            namesakes.append(self._add(f"{kind} ({len(namesakes) + 1})" if namesakes else kind, "", None))
        self.describe(namesakes[-1], module)
        return namesakes[-1]

    def _known(self, module: Any) -> ModuleInfo | None:
        info = self._by_identity.get(id(module))
        return info if info and info.module() is module else None

    def _at_top(self, module: Any) -> ModuleInfo:
        if info := self._known(module):
            return info
        # A loss that is made for each call, or the next fold's model, goes on in its predecessor's rows.
        for root in self._roots.get(_class_name(module), ()):
            if root.module() is None and root.parameters == sum(
                map(self._size, registered.parameters(module))
            ):
                return root
        self._add_model(self._outermost_holder(module))
        return self._known(module) or self._add_model(module)

    def _outermost_holder(self, module: Any) -> Any:
        """For programs that call `model.encoder(x)` or `model.forward(x)`, and never the model itself."""
        if not self._searches:
            return module
        self._searches -= 1
        holders = {
            id(child): holder
            for holder in _native.instances_of(self._base)
            if not _is_compiled(holder)
            for _, child in _children(holder)
        }
        while (holder := holders.pop(id(module), None)) is not None:
            module = holder
        return module

    @property
    def _base(self) -> Any:
        return self._torch.nn.Module

    def _below(self, caller: ModuleInfo, module: Any) -> ModuleInfo:
        """The path nearest to the caller, so that a shared module's calls go to each of its users."""
        unregistered = f"<{_class_name(module)}>"
        earlier = caller.children.get(unregistered)
        if earlier and earlier.module() is None and not _path_to(module, caller.module(), 1):
            return earlier
        above: ModuleInfo | None = caller
        while above:
            if (names := _path_to(module, holder := above.module())) is not None:
                for name in names:
                    holder = vars(holder)["_modules"][name]
                    above = self._child(above, name, holder)
                return above
            above = above.parent
        return self._child(caller, unregistered, module)

    def _child(self, parent: ModuleInfo, name: str, module: Any) -> ModuleInfo:
        info = self._slot(parent, name)
        if info.module() is not module:
            self.describe(info, module)
        return info

    def _slot(self, parent: ModuleInfo, name: str) -> ModuleInfo:
        if name not in parent.children:
            parent.children[name] = self._add(parent.model, f"{parent.path}.{name}".lstrip("."), parent)
        return parent.children[name]

    def _add(self, model: str, path: str, parent: ModuleInfo | None) -> ModuleInfo:
        self.all.append(ModuleInfo(len(self.all), model, path, parent))
        return self.all[-1]

    def describe(self, info: ModuleInfo, module: Any) -> None:
        """Reads the module and all below it as they are now."""
        self.version += 1
        with self._torch._C.DisableTorchFunction():
            self._describe(info, module, set())

    def _describe(self, info: ModuleInfo, module: Any, seen: set[int]) -> dict[int, int]:
        """Returns the size of each parameter. As in `named_modules()`, a second path gets no row unasked."""
        seen.add(id(module))
        info.module, info.class_name = weakref.ref(module), _class_name(module)
        info.compiled = _is_compiled(module)
        self._by_identity[id(module)] = info
        is_traced = "_parameters" not in vars(module)  # it has no children to be seen
        own = registered.parameters(module) if is_traced else registered.own_parameters(module)
        sizes = {id(tensor): self._size(tensor) for tensor in own}
        devices = [str(tensor.device) for tensor in own[:1]]
        for name, child in _children(module):
            if info.compiled or id(child) in seen or len(self.all) >= _MAX_ROWS:
                held = registered.parameters(child)
                sizes.update((id(tensor), self._size(tensor)) for tensor in held)
                devices += [str(tensor.device) for tensor in held[:1]]
            else:
                below = self._slot(info, name)
                sizes.update(self._describe(below, child, seen))
                devices += [below.device] if below.device and below.parameters else []
        info.parameters = sum(sizes.values())
        info.device = devices[0] if devices else info.device
        return sizes

    def _size(self, parameter: Any) -> int:
        return 0 if self._torch.nn.parameter.is_lazy(parameter) else int(parameter.numel())


def _children(module: Any) -> Iterator[tuple[str, Any]]:
    found = vars(module).get("_modules")
    return ((name, child) for name, child in (found.items() if found else ()) if child is not None)


def _path_to(wanted: Any, holder: Any, deepest: int = 1 << 30) -> tuple[str, ...] | None:
    """The shortest one."""
    queue: deque[tuple[tuple[str, ...], Any]] = deque([] if holder is None else [((), holder)])
    seen = {id(holder)}
    while queue:
        names, module = queue.popleft()
        if module is wanted:
            return names
        for name, child in _children(module) if len(names) < deepest else ():
            if id(child) not in seen:
                seen.add(id(child))
                queue.append(((*names, name), child))
    return None


def _is_compiled(module: Any) -> bool:
    wrappers = ("OptimizedModule", "RecursiveScriptModule", "TopLevelTracedModule")
    return type(module).__name__ in wrappers or vars(module).get("_compiled_call_impl") is not None


def _class_name(module: Any) -> str:
    if not _is_compiled(module):
        return type(module).__name__
    inner = dict(_children(module)).get("_orig_mod", module)
    return str(getattr(inner, "original_name", type(inner).__name__))
