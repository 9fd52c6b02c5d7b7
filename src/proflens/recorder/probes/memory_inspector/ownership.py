"""Proves that some variables are all that keeps a block alive.

Every count on the way from the variables to the block must be fully explained by them: the references
to each Python object and, for torch, the users of each tensor and of the storage. An alias, a caller,
a container or an autograd graph leaves a count unexplained, and then nothing is claimed.
"""

from __future__ import annotations

import sys
from _weakref import getweakrefcount

from proflens.recorder import _native
from proflens.recorder.probes.memory_inspector.arrays import ARRAY, PAYLOAD, TENSOR, Arrays, loaded

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    # A file, its function's first line and name, the line that is running there, and the variable.
    Variable = tuple[str, int, str, int, str]

_SMALL_CONTAINER = 32
_STORAGE_WORDS = 8  # the start of a c10::StorageImpl, where its DataPtr lies
_HARMLESS = (int, float, bool, str, bytes, type(None))  # nothing notices when one of these is released


class Held:
    """An object, with the references to it that are accounted for."""

    __slots__ = ("address", "container", "name", "references", "value", "variables", "views")

    def __init__(self, value: Any, name: str) -> None:
        self.value, self.name = value, name
        self.address = self.references = self.views = 0
        self.variables: list[Variable | None] = []  # None is one that no edit may touch
        self.container: list[Held] = []

    def count(self) -> int:
        return sys.getrefcount(self.value)


_OWN_REFERENCES = Held(object(), "").count()


class Holdings:
    """The tensors, arrays and buffers in some variables, or in small containers there."""

    def __init__(self, arrays: Arrays) -> None:
        self._arrays = arrays
        self._held: dict[int, Held] = {}

    def add(self, value: Any, name: str, variable: Variable | None, references: int) -> None:
        small = type(value) in (list, tuple, dict) and len(value) <= _SMALL_CONTAINER
        if not small and not self._arrays.kind(value):
            return
        known = id(value) in self._held
        held = self._hold(value, name, references)
        held.variables.append(variable)
        if small and not known:
            self._open(held)

    def _hold(self, value: Any, name: str, references: int) -> Held:
        held = self._held.get(id(value))
        if held is None:
            held = self._held[id(value)] = Held(value, name)
            held.address = self._arrays.address(value)
        elif held.name.endswith("]") and not name.endswith("]"):
            held.name = name
        held.references += references
        return held

    def _open(self, container: Held) -> None:
        value = container.value
        for key, item in list(value.items() if type(value) is dict else enumerate(value)):
            if self._arrays.kind(item) in (TENSOR, ARRAY):
                self._hold(item, container.name + item_text(key), 1).container.append(container)
            elif type(item) not in _HARMLESS:
                container.variables.append(None)

    def by_address(self) -> dict[int, list[Held]]:
        found: dict[int, list[Held]] = {}
        for held in self._held.values():
            found.setdefault(held.address, []).append(held)
        return found


def item_text(key: object) -> str:
    return f"[{key!r}]" if type(key) is int or (type(key) is str and len(key) <= 40) else "[*]"


def sole_owners(arrays: Arrays, users: list[Held], shared_reference: int | None) -> list[Variable] | None:
    """The variables whose release frees the block that these objects use, or None if there is any doubt.

    `shared_reference` is the result of `check_torch`. The caller must hold the objects only through `users`.
    """
    containers = [container for held in users for container in held.container]
    variables = [variable for held in users + containers for variable in held.variables]
    kinds = {arrays.kind(held.value) for held in users}
    if None in variables or len(kinds) != 1 or not all(_is_explained(held, 0) for held in containers):
        return None
    if kinds == {PAYLOAD}:
        sole = type(users[0].value) in (bytes, bytearray, str) and _is_explained(users[0], 0)
    elif kinds == {ARRAY}:
        sole = _own_array(arrays, _with_bases(arrays, users))
    else:
        sole = shared_reference is not None and _own_storage(
            arrays, _with_bases(arrays, users), shared_reference
        )
    return sorted({variable for variable in variables if variable}) if sole else None


def _is_explained(held: Held, further: int) -> bool:
    return held.count() - _OWN_REFERENCES == held.references + further and not getweakrefcount(held.value)


def _with_bases(arrays: Arrays, users: list[Held]) -> list[Held]:
    everyone = list(users)
    by_id = {id(held.value): held for held in users}
    for held in everyone:
        base = arrays.base(held.value)
        if arrays.kind(base) is arrays.kind(held.value):
            if id(base) not in by_id:
                by_id[id(base)] = Held(base, "")
                everyone.append(by_id[id(base)])
            by_id[id(base)].views += 1
    return everyone


def _own_array(arrays: Arrays, users: list[Held]) -> bool:
    if not all(type(held.value) is arrays.array and _is_explained(held, held.views) for held in users):
        return False
    owners = [held.value for held in users if held.value.flags.owndata]
    return len(owners) == 1 and not owners[0].dtype.hasobject


def _own_storage(arrays: Arrays, users: list[Held], shared_reference: int) -> bool:
    for held in users:
        if type(held.value) is not arrays.tensor or held.value._use_count() != 1 + held.views:
            return False
        if not _is_explained(held, shared_reference if held.views else 0):
            return False
    storages = {arrays.torch._storage_address(held.value) for held in users}
    if len(storages) != 1 or arrays.torch._storage_Use_Count(min(storages)) != len(users):
        return False
    # A storage that will free its data holds the address twice, as data and as the deleter's argument.
    # One that borrows it, from numpy or DLPack, holds it once.
    return _native.count_words(min(storages), _STORAGE_WORDS, users[0].address) == 2


def check_torch() -> int | None:
    """Tries torch's private counts on cases with known answers. None if any answer is wrong.

    Otherwise returns how many references C++ adds to a tensor that has views, which differs by version.
    """
    right = [True, True, True, False, False, False, False]
    try:
        with Arrays() as arrays, arrays.torch._DisableTorchDispatch(), arrays.torch._DisableFuncTorch():
            return next((shared for shared in (0, 1) if _answers(arrays, shared) == right), None)
    except (AttributeError, RuntimeError, TypeError):
        return None


def _answers(arrays: Arrays, shared_reference: int) -> list[bool]:
    def make() -> Any:
        return loaded("torch", "empty")(4, device="cpu")

    def is_sole(values: list[Any]) -> bool:
        holdings = Holdings(arrays)
        for index in range(len(values)):
            holdings.add(values[index], "", ("", 0, "", 0, ""), 1)
        (users,) = holdings.by_address().values()
        return sole_owners(arrays, users, shared_reference) is not None

    with arrays.torch._InferenceMode(False):  # where a view has no base
        pair, kept, viewed, detached = [make()], make(), [make()], [make()]
        pair.append(pair[0][1:])
        others = viewed[0][1:], detached[0].detach()
        borrower = loaded("torch", "frombuffer")(bytearray(16), dtype=loaded("torch", "uint8"))
        cases = [[make()], pair, [make()[1:]], [kept], viewed, detached, [borrower]]
        del borrower
        answers = [is_sole(case) for case in cases]
        del others
    return answers
