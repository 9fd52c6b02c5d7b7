"""Annotating functions, and the other callables that cannot be changed in place."""

from __future__ import annotations

import contextlib
import functools
import inspect
import sys
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any
from weakref import WeakSet

from proflens.annotations.wrappers import Function, Opener, wrap
from proflens.recorder._native import Range

_ours: WeakSet[Function] = WeakSet()
_MAKERS: tuple[Callable[[Function], Function], ...] = (
    contextlib.contextmanager,
    contextlib.asynccontextmanager,
)
_CONTEXT_MAKERS = {maker(print).__code__: maker for maker in _MAKERS}


def is_annotated(function: object) -> bool:
    return type(function) is AnnotatedCallable or (type(function) is FunctionType and function in _ours)


def in_range(function: Any, opener: Opener) -> Function:
    """An earlier annotation is replaced, so that a call has one range."""
    if type(function) is FunctionType and (makes_context := _CONTEXT_MAKERS.get(function.__code__)):
        # Calling it does no work: that is in the generator, on entering and on leaving the block.
        return makes_context(in_range(vars(function)["__wrapped__"], opener))
    if not is_annotated(function):
        wrapper = wrap(function, opener)
    else:
        wrapper = wrap(function.__wrapped__, opener)
        vars(wrapper).update(vars(function))
    _ours.add(wrapper)
    return wrapper


def annotated_callable(function: Any, range_: Range) -> Any:
    """Keeps the kind of `function`: a descriptor stays that descriptor, and a partial a partial."""
    if isinstance(function, staticmethod | classmethod):
        return type(function)(in_range(function.__func__, range_._fresh))
    if isinstance(function, property):
        return function.getter(in_range(function.fget, range_._fresh))
    if isinstance(function, functools.cached_property):
        return type(function)(in_range(function.func, range_._fresh))
    if isinstance(function, functools.partialmethod):
        return type(function)(_annotated_member(function.func, range_), *function.args, **function.keywords)
    if isinstance(function, functools.singledispatchmethod):
        annotated = type(function)(function.func)
        annotated.dispatcher = _Dispatcher(function.dispatcher, range_)  # type: ignore[assignment]
        return annotated
    if type(function) is functools.partial:
        inner = AnnotatedCallable(function.func, range_)
        return functools.partial(inner, *function.args, **function.keywords)
    # A function that is being decorated hands its name to the wrapper, which pickle then finds by it.
    if type(function) is FunctionType and not _is_found_by_name(function):
        return in_range(function, range_._fresh)
    return AnnotatedCallable(function, range_)


def _annotated_member(member: Any, range_: Range) -> Any:
    return (
        in_range(member, range_._fresh)
        if type(member) is FunctionType
        else annotated_callable(member, range_)
    )


class _Dispatcher:
    """Of a singledispatchmethod. Each implementation runs in the range, also one that is registered later."""

    def __init__(self, plain: Any, range_: Range) -> None:
        self._plain: Any = plain._plain if isinstance(plain, _Dispatcher) else plain
        self._annotated = functools.cache(lambda member: _annotated_member(member, range_))
        self.register, self.registry = plain.register, plain.registry

    def dispatch(self, kind: type) -> Any:
        return self._annotated(self._plain.dispatch(kind))


def _is_found_by_name(function: object) -> bool:
    found: object = sys.modules.get(getattr(function, "__module__", None) or "")
    for part in getattr(function, "__qualname__", "").split("."):
        found = getattr(found, part, None)
    return found is function


class AnnotatedCallable:
    """Stands in for a callable that has a name of its own, by which pickle would find the original."""

    __slots__ = ("__dict__", "__weakref__", "_call", "_range")
    __wrapped__: Any

    def __init__(self, function: Any, range_: Range) -> None:
        function = function.__wrapped__ if is_annotated(function) else function
        self._call, self._range = wrap(function, range_._fresh), range_
        functools.update_wrapper(self, function, updated=())

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._call(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        binds = inspect.isfunction(self.__wrapped__) or isinstance(self.__wrapped__, _CACHED_FUNCTION)
        return MethodType(self, instance) if binds and instance is not None else self

    def __getattr__(self, name: str) -> Any:
        if name in ("__wrapped__", "__deepcopy__", "__setstate__"):
            raise AttributeError(name)
        return getattr(self.__wrapped__, name)

    def __reduce__(self) -> str | tuple[Any, ...]:
        if _is_found_by_name(self):
            return str(vars(self)["__qualname__"])
        return AnnotatedCallable, (self.__wrapped__, self._range)

    def __repr__(self) -> str:
        return repr(self.__wrapped__)


_CACHED_FUNCTION = type(functools.cache(print))
