"""Finding the code behind a function, a class, or a descriptor or wrapper around a function."""

from __future__ import annotations

from _weakref import ref

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType, FunctionType
    from weakref import ReferenceType
else:
    FunctionType = type(lambda: None)
    CodeType = type((lambda: None).__code__)

_LINKS = ("__wrapped__", "__func__", "func", "fget", "fset", "fdel")
_MAX_WRAPPERS = 50  # a proxy can answer every attribute with another proxy


def code_of(target: object) -> list[CodeType]:
    """With the functions, lambdas and comprehensions defined inside it."""
    codes = [function.__code__ for function in functions_of(target)]
    for code in codes:
        codes.extend(constant for constant in code.co_consts if isinstance(constant, CodeType))
    return codes


def functions_of(target: object) -> list[FunctionType]:
    if not isinstance(target, type):
        found = _unwrapped(target)
        return found if found or not callable(target) else _of_callable_object(target)
    found = []
    for member in list(vars(target).values()):
        if not isinstance(member, type):
            found += _unwrapped(member) if hasattr(type(member), "__get__") else []
        elif member.__qualname__.startswith(f"{target.__qualname__}."):
            found += functions_of(member)
    return found


def _of_callable_object(target: object) -> list[FunctionType]:
    """With the function that it holds, if its class is a decorator."""
    found = _unwrapped(type(target).__call__)
    for held in list(vars(target).values()) if type(target).__dictoffset__ else ():
        if type(held) is FunctionType and _has_lost_its_name(held):
            found += _unwrapped(held)
    return found


def _unwrapped(target: object) -> list[FunctionType]:
    found: list[FunctionType] = []
    pending = [target]
    for _, item in zip(range(_MAX_WRAPPERS), pending, strict=False):
        inner = _inner(item)
        if type(item) is FunctionType and not inner and item not in found:
            found.append(item)
            inner = _held_by(item)
        pending += inner
    return found


def _inner(item: object) -> list[object]:
    try:
        links = _LINKS[:1] if type(item) is FunctionType else _LINKS
        return [inner for link in links if (inner := getattr(item, link, None)) is not None]
    except Exception:  # whatever a proxy raises must not break the import of the program
        return []


def _held_by(wrapper: FunctionType) -> list[object]:
    """A decorator that does not use functools.wraps holds the function only in its closure."""
    held = []
    for cell in wrapper.__closure__ or ():
        try:
            if type(cell.cell_contents) is FunctionType:
                held.append(cell.cell_contents)
        except ValueError:  # not assigned yet
            continue
    takes_any_arguments = wrapper.__code__.co_flags & 0x04
    return [
        function
        for function in held
        if takes_any_arguments or (_has_lost_its_name(function) and not _is_helper_of(wrapper, function))
    ]


def _has_lost_its_name(function: FunctionType) -> bool:
    """As a decorated function has, to what its decorator returned. One inside a function counts as such."""
    if function.__name__ == "<lambda>":
        return False
    first, *rest = function.__qualname__.split(".")
    found = function.__globals__.get(first)
    for name in rest:
        found = vars(found).get(name) if isinstance(found, type) else None
    return found is not function and not (isinstance(found, staticmethod) and found.__func__ is function)


def _is_helper_of(wrapper: FunctionType, function: FunctionType) -> bool:
    """Whether the two were defined side by side. A decorator that is used twice makes two of one code."""
    scopes = {
        (code.co_filename, code.co_qualname.rpartition(".")[0])
        for code in (wrapper.__code__, function.__code__)
    }
    return len(scopes) == 1 and wrapper.__code__ is not function.__code__


class CodeSet:
    """Code objects by identity, none of which it keeps alive."""

    def __init__(self) -> None:
        self._references: dict[int, ReferenceType[CodeType]] = {}

    def update(self, codes: list[CodeType]) -> None:
        for code in codes:
            self._add(code)

    def _add(self, code: CodeType) -> None:
        key, references = id(code), self._references
        references[key] = ref(code, lambda _: references.pop(key, None))

    def alive(self) -> list[CodeType]:
        return [code for reference in list(self._references.values()) if (code := reference())]


decorated = CodeSet()  # by any `@profile`
