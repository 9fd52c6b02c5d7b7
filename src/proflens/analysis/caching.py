"""Analyses that many findings and views read are made once for each profile."""

from collections.abc import Callable
from functools import wraps
from typing import TypeVar
from weakref import WeakKeyDictionary

from proflens.model.tables import Tables

_Result = TypeVar("_Result")


def once_per_profile(analyse: Callable[[Tables], _Result]) -> Callable[[Tables], _Result]:
    """The result must not refer to the `Tables` object, or neither would ever be freed."""
    results: WeakKeyDictionary[Tables, _Result] = WeakKeyDictionary()

    @wraps(analyse)
    def cached(tables: Tables) -> _Result:
        if tables not in results:
            results[tables] = analyse(tables)
        return results[tables]

    return cached
