"""Wrapping a function, generator, coroutine or async generator so that it runs inside a scope.

A generator's scope is open only while it runs, since between its steps the time is its consumer's.
"""

from __future__ import annotations

import functools
import inspect
import sys
import types
from collections.abc import AsyncGenerator, Callable, Generator
from contextlib import nullcontext
from typing import Any, Protocol
from weakref import WeakKeyDictionary

Function = Callable[..., Any]


class Scope(Protocol):
    def __enter__(self) -> object: ...
    def __exit__(self, *exception: object) -> None: ...
    def _resumed(self) -> Scope:
        """The scope of a generator's next step."""


Opener = Callable[[tuple[Any, ...], dict[str, Any]], Scope | None]

_wrapper_codes: WeakKeyDictionary[types.CodeType, types.CodeType] = WeakKeyDictionary()


def open_scope(opener: Opener, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Scope | None:
    """In code that torch.compile traces, this returns None."""
    return opener(args, kwargs)


def wrap(function: Function, opener: Opener) -> Function:
    """A function of the same kind, name and signature. `opener` gives each call its scope, or None."""
    if inspect.iscoroutinefunction(function):
        wrapper = _around_coroutine(function, opener)
    elif inspect.isasyncgenfunction(function):
        wrapper = _around_async_generator(function, opener)
    elif inspect.isgeneratorfunction(function):
        wrapper = _around_generator(function, opener)
    else:
        wrapper = _around_call(function, opener)
    # torch.compile caches by code object. Wrappers that shared one would soon hit its limit of variants.
    if isinstance(code := getattr(function, "__code__", None), types.CodeType):
        awaitable = code.co_flags & inspect.CO_ITERABLE_COROUTINE
        own = wrapper.__code__.replace(co_flags=wrapper.__code__.co_flags | awaitable)
        known = _wrapper_codes.setdefault(code, own)
        wrapper.__code__ = known if known == own else own
    return functools.update_wrapper(wrapper, function)


def _around_call(function: Function, opener: Opener) -> Function:
    def in_range(*args: Any, **kwargs: Any) -> Any:
        scope = open_scope(opener, args, kwargs)
        if scope is None:
            return function(*args, **kwargs)
        with scope:
            return function(*args, **kwargs)

    return in_range


def _around_coroutine(function: Function, opener: Opener) -> Function:
    async def in_range(*args: Any, **kwargs: Any) -> Any:
        scope, coroutine = open_scope(opener, args, kwargs), function(*args, **kwargs)
        del args, kwargs
        if scope is None:
            return await coroutine
        with scope:
            return await coroutine

    return in_range


def _around_generator(function: Function, opener: Opener) -> Function:
    def in_range(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        scope, generator = open_scope(opener, args, kwargs), function(*args, **kwargs)
        del args, kwargs
        if scope is None:
            return (yield from generator)
        # Values pass through `held`, so that this frame keeps none of them alive.
        step = generator.send
        held: list[Any] = [None]
        while True:
            try:
                with scope:
                    held.append(step(held.pop()))
            except StopIteration as end:
                return end.value
            scope = scope._resumed()
            try:
                held.append((yield held.pop()))
                step = generator.send
            except BaseException as thrown:
                held.append(thrown)
                step = generator.throw

    return in_range


def _around_async_generator(function: Function, opener: Opener) -> Function:
    async def in_range(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        scope, generator = open_scope(opener, args, kwargs) or _NoScope(), function(*args, **kwargs)
        del args, kwargs
        step = functools.partial(_first_step, generator)
        held: list[Any] = [None]
        while True:
            try:
                with scope:
                    held.append(await step(held.pop()))
            except StopAsyncIteration:
                return
            scope = scope._resumed()
            try:
                held.append((yield held.pop()))
                step = generator.asend
            except BaseException as thrown:
                held.append(thrown)
                step = generator.athrow

    return in_range


def _first_step(generator: AsyncGenerator[Any, Any], value: None) -> Any:
    """Hides the generator from the event loop, which would close it at the same time as its wrapper."""
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(None, lambda _: None)
    try:
        return generator.asend(value)
    finally:
        sys.set_asyncgen_hooks(*hooks)


class _NoScope(nullcontext[None]):
    def _resumed(self) -> _NoScope:
        return self
