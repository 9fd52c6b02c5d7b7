"""What `Range(...)(target)` annotates, and under which names."""

from __future__ import annotations

import functools
import inspect
import sys
from collections import Counter
from types import FunctionType
from typing import Any

from proflens.annotations.arguments import settings_of
from proflens.annotations.functions import AnnotatedCallable, annotated_callable, in_range
from proflens.annotations.objects import Ranges, annotate_object, ranges_of
from proflens.base.errors import ProflensError
from proflens.recorder._native import Range

_MODULE = "torch.nn.Module"
_AUTOGRAD_FUNCTION = "torch.autograd.Function"
_METHODS_BY_KIND = {
    _MODULE: ("forward",),
    "torch.optim.Optimizer": ("step",),
    _AUTOGRAD_FUNCTION: ("forward", "backward"),
    "torch.utils.data.IterableDataset": ("__iter__",),
    "torch.utils.data.Dataset": ("__getitem__",),
}
_USUAL_METHODS = ("forward", "__call__", "__next__", "__getitem__")
_METHOD_DESCRIPTORS = (staticmethod, classmethod, functools.singledispatchmethod, functools.partialmethod)
_DESCRIPTORS = (*_METHOD_DESCRIPTORS, property, functools.cached_property)
_IMMUTABLE_TYPE = 1 << 8

_names_given: Counter[str] = Counter()


def annotated(range_: Range, target: Any) -> Any:
    return _Annotation(range_).of(target, range_.name, settings_of(range_)[0])


class _Annotation:
    def __init__(self, range_: Range) -> None:
        _, self._append_method_name, self._recursive, self._metrics = settings_of(range_)
        self._seen: set[int] = set()

    def of(self, target: Any, name: str | None, methods: tuple[str, ...] | None) -> Any:
        if self._recursive and isinstance(target, list | tuple):
            items = [self._of_part(item) for item in target]
            return target._make(items) if hasattr(target, "_make") else type(target)(items)
        if isinstance(target, type):
            self._of_class(target, name, methods)
        elif _is_a(type(target), _AUTOGRAD_FUNCTION):  # autograd calls only the class
            self._of_class(type(target), name, methods)
        elif _is_function(target):
            if methods and methods != ("__call__",):
                raise ProflensError(
                    f"cannot annotate methods of {target!r}; annotate those methods themselves"
                )
            return annotated_callable(target, self._range(name or _function_name(target)))
        else:
            self._of_object(target, name, methods)
        return target

    def _of_part(self, part: Any) -> Any:
        """What is in a list, a chain or a network gets an automatic name. What cannot run is left alone."""
        if isinstance(part, list | tuple) or (callable(part) and not isinstance(part, type)):
            return part if _is_a(type(part), "torch.jit.ScriptModule") else self.of(part, None, None)
        return part

    def _of_object(self, target: Any, name: str | None, methods: tuple[str, ...] | None) -> None:
        if id(target) in self._seen:
            return
        self._seen.add(id(target))
        kind = type(target)
        methods = _check_methods(target, methods or _default_methods(kind), f"a {kind.__name__} object")
        # ModuleList and its like only hold modules.
        if not (self._recursive and getattr(kind, "forward", None) is _unimplemented_forward()):
            ranges = self._ranges(name or _object_name(target), methods)
            if "__getitem__" in ranges and hasattr(kind, "__getitems__"):  # which a DataLoader prefers
                ranges.setdefault("__getitems__", ranges["__getitem__"])
            annotate_object(target, ranges)
        if not self._recursive:
            return
        if isinstance(getattr(target, "transforms", None), list | tuple):
            target.transforms = self._of_part(target.transforms)
        for child in target.children() if _is_a(kind, _MODULE) else ():
            self._of_part(child)

    def _of_class(self, kind: type, name: str | None, methods: tuple[str, ...] | None) -> None:
        if kind.__flags__ & _IMMUTABLE_TYPE:
            raise ProflensError(f"cannot annotate the built-in class {kind.__name__}; annotate a subclass")
        methods = methods or _default_methods(kind) or _public_methods(kind)
        _check_methods(kind, methods, f"the class {kind.__name__}")
        for method, range_ in self._ranges(name or kind.__name__, methods).items():
            member = inspect.getattr_static(kind, method)
            binds = isinstance(member, FunctionType) or inspect.ismethoddescriptor(member)
            plain = binds and not isinstance(member, _DESCRIPTORS)
            setattr(
                kind, method, in_range(member, range_._fresh) if plain else annotated_callable(member, range_)
            )

    def _ranges(self, name: str, methods: tuple[str, ...]) -> Ranges:
        append = len(methods) > 1 if self._append_method_name is None else self._append_method_name
        return {method: self._range(f"{name}.{method}" if append else name) for method in methods}

    def _range(self, name: str) -> Range:
        return Range(name, metrics=self._metrics)


def _loaded(dotted_name: str) -> Any:
    """A class of a package that the program has imported, or None."""
    module, _, name = dotted_name.rpartition(".")
    return getattr(sys.modules.get(module), name, None)


def _is_a(kind: type, dotted_name: str) -> bool:
    return issubclass(kind, _loaded(dotted_name) or ())


def _unimplemented_forward() -> object:
    return getattr(_loaded(_MODULE), "forward", NotImplemented)


def _is_function(target: object) -> bool:
    if isinstance(target, _DESCRIPTORS) or type(target) is AnnotatedCallable:
        return True
    return callable(target) and bool(type(target).__flags__ & _IMMUTABLE_TYPE)


def _default_methods(kind: type) -> tuple[str, ...]:
    for dotted_name, methods in _METHODS_BY_KIND.items():
        if _is_a(kind, dotted_name):
            return methods
    return tuple(name for name in _USUAL_METHODS if any(name in vars(base) for base in kind.__mro__))


def _public_methods(kind: type) -> tuple[str, ...]:
    return tuple(
        name
        for name, member in vars(kind).items()
        if not name.startswith("_") and isinstance(member, (FunctionType, *_METHOD_DESCRIPTORS))
    )


def _check_methods(target: object, methods: tuple[str, ...], described: str) -> tuple[str, ...]:
    if not methods:
        usual = ", ".join(_USUAL_METHODS)
        raise ProflensError(f"cannot annotate {described}: it has none of {usual}; name one with methods=")
    for method in methods:
        if not callable(getattr(target, method, None)):
            raise ProflensError(f"cannot annotate {described}: it has no method {method!r}")
    return methods


def _function_name(function: Any) -> str:
    if type(function) is AnnotatedCallable:
        return str(function._range.name)
    for link in ("fget", "func", "__func__"):
        function = getattr(function, link, function)
    name = getattr(function, "__qualname__" if inspect.isfunction(function) else "__name__", None)
    return str(name or type(function).__name__).rpartition("<locals>.")[2]


def _object_name(target: object) -> str:
    """The class name, numbered from the second object on. An annotated object keeps its name."""
    for method, range_ in ranges_of(target).items():
        return str(range_.name).removesuffix(f".{method}")
    name = type(target).__name__
    if ("CuCIM" in name or "TorchVision" in name) and hasattr(target, "name"):  # MONAI's adapters
        name = f"{name}_{target.name}"
    _names_given[name] += 1
    return name if _names_given[name] == 1 else f"{name}_{_names_given[name]}"
