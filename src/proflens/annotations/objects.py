"""Annotating the methods of one object, in place.

The object moves to a subclass of the same name, whose methods look up the object's ranges. Unlike
wrappers kept in the object, that reaches special methods, makes no reference cycle, and lets a copy run its
own methods. Objects of one class share the subclass, so torch.compile still treats them alike.

The ranges are kept beside the object, whose `vars()` may be compared, saved or passed on. Only a module
holds its own, because torch replicates one by copying its `vars()`.
"""

from __future__ import annotations

import inspect
import threading
import types
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from weakref import WeakValueDictionary, finalize

from proflens.annotations.functions import AnnotatedCallable, in_range, is_annotated
from proflens.annotations.wrappers import Function
from proflens.base.errors import ProflensError
from proflens.recorder._native import Range

Ranges = dict[str, Range]  # by method

_subclasses: WeakValueDictionary[tuple[type, tuple[str, ...]], type] = WeakValueDictionary()
_ranges_by_id: dict[int, Ranges] = {}
_subclassing = threading.RLock()


def ranges_of(target: object) -> Ranges:
    if not hasattr(type(target), "_proflens_ranges"):
        return {}
    return _ranges_by_id.get(id(target)) or target._proflens_ranges  # type: ignore[attr-defined]


def annotate_object(target: object, ranges: Ranges) -> None:
    earlier, own = ranges_of(target), getattr(target, "__dict__", {})
    _move(target, earlier | ranges)
    # An attribute of the object hides its class's method. One that was set since the last annotation,
    # such as a scheduler's `step`, calls the annotated method.
    for method, range_ in ranges.items():
        hides = method in own and not method.startswith("__")
        if hides and (method not in earlier or is_annotated(own[method])):
            own[method] = AnnotatedCallable(own[method], range_)


def _move(target: object, ranges: Ranges) -> None:
    kind = type(target)
    # torch gives a parametrized module a class of its own, edits that class, and later goes back to its base.
    parametrized = kind.__module__ == "torch.nn.utils.parametrize" and "parametrizations" in dir(target)
    base = _base_of(kind.__bases__[0] if parametrized else kind)
    methods = tuple(sorted(ranges))
    try:
        if base.__weakrefoffset__:
            subclass = _shared_subclass(base, methods)
        else:  # nothing would say when the object is gone
            subclass = _subclass(base, methods, ranges)
        if parametrized:
            kind.__bases__ = (subclass,)
        else:
            vars(object)["__class__"].__set__(target, subclass)
    except TypeError as error:
        raise ProflensError(
            f"cannot annotate a {base.__name__} object ({error}); annotate a function that uses it"
        ) from None
    if _is_module(base):
        vars(target)["_proflens_ranges"] = ranges
    elif base.__weakrefoffset__:
        if id(target) not in _ranges_by_id:
            finalize(target, _ranges_by_id.pop, id(target), None).atexit = False
        _ranges_by_id[id(target)] = ranges


def _is_module(kind: type) -> bool:
    return hasattr(kind, "named_modules")


def _base_of(kind: type) -> type:
    return kind.__bases__[0] if "_proflens_ranges" in vars(kind) else kind


def _shared_subclass(base: type, methods: tuple[str, ...]) -> type:
    subclass = _subclasses.get((base, methods))
    if subclass is None:
        subclass = _subclasses[base, methods] = _subclass(base, methods, {})
    return subclass


def _subclass(base: Any, methods: tuple[str, ...], ranges: Ranges) -> type:
    members: dict[str, Any] = {
        name: getattr(base, name) for name in ("__module__", "__qualname__", "__doc__")
    }
    members |= {"__slots__": (), "_proflens_ranges": ranges, "__reduce_ex__": _reduce}
    members |= {method: _method(base, method) for method in methods if hasattr(base, method)}
    if "__eq__" in members:
        members["__hash__"] = base.__hash__
    members |= {name: _copier(name) for name in ("__copy__", "__deepcopy__") if hasattr(base, name)}
    if _is_module(base):
        members["__prepare_scriptable__"] = _plain_module
    elif base.__eq__ is not object.__eq__:  # a dataclass equals only objects of its own `__class__`
        members["__class__"] = property(lambda _: base, vars(object)["__class__"].__set__)
    if final := getattr(base, "cls_to_become", None):  # a lazy module changes its class at its first call
        members["cls_to_become"] = _shared_subclass(final, methods)
    with _subclassing, _unannounced(base):
        return types.new_class(base.__name__, (base,), exec_body=lambda body: body.update(members))


@contextmanager
def _unannounced(base: Any) -> Iterator[None]:
    """Silences `__init_subclass__`, through which a registry would replace the class with our subclass."""
    if not any("__init_subclass__" in vars(kind) for kind in base.__mro__[:-1]):
        yield
        return
    own = vars(base).get("__init_subclass__")
    type.__setattr__(base, "__init_subclass__", classmethod(lambda _: None))
    try:
        yield
    finally:
        if own is None:
            type.__delattr__(base, "__init_subclass__")
        else:
            type.__setattr__(base, "__init_subclass__", own)


def _method(base: type, name: str) -> Function:
    def opener(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Range | None:
        range_ = ranges_of(args[0]).get(name)
        return range_ and range_._fresh()

    found = inspect.getattr_static(base, name)
    if type(found) is types.FunctionType:
        return in_range(found, opener)

    def call(self: object, /, *args: Any, **kwargs: Any) -> Any:
        bound = found.__get__(self, type(self)) if hasattr(type(found), "__get__") else found
        return bound(*args, **kwargs)

    call.__name__, call.__doc__ = name, found.__doc__
    return in_range(call, opener)


def _original_class(target: object) -> Any:
    return next(kind for kind in type(target).__mro__ if "_proflens_ranges" in vars(kind)).__bases__[0]


def _reduce(self: object, protocol: int) -> Any:
    """The object is pickled as one of its original class, and annotated again when it is made."""
    reduced = _original_class(self).__reduce_ex__(self, protocol)
    if isinstance(reduced, str):
        return reduced
    subclass = type(self)
    parts = [_base_of(subclass) if part is subclass else part for part in (reduced[0], *reduced[1])]
    return (_restore, (ranges_of(self), *parts), *reduced[2:])


def _restore(ranges: Ranges, make: Function, *arguments: Any) -> Any:
    made = make(*arguments)
    if ranges:
        annotate_object(made, ranges)
    return made


def _copier(name: str) -> Function:
    def copy(self: object, *memo: Any) -> Any:
        copied = getattr(_original_class(self), name)(self, *memo)
        if ranges_of(self) and not ranges_of(copied):
            annotate_object(copied, ranges_of(self))
        return copied

    return copy


def _plain_module(self: object) -> Any:
    """TorchScript compiles from source, so it gets a twin without wrappers, on the same parameters."""
    twin = object.__new__(_original_class(self))
    vars(twin).update(vars(self), _modules=vars(self)["_modules"].copy())
    vars(twin).pop("_proflens_ranges", None)
    return twin.__prepare_scriptable__() if hasattr(twin, "__prepare_scriptable__") else twin
