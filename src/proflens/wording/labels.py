"""Names for places, devices and processes."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence

from proflens.model.rows import Call, Process, Role
from proflens.model.tables import Tables
from proflens.wording import units

# What `quoted` writes, and no stray backtick of a name beside it. web/src/text.tsx has the same.
_ANY_QUOTE = r"`[^`\s](?:[^`]*[^`\s])?`|(``+) .+? \1"
_BUILD_TAGS = re.compile(r"\.cpython-[^.]+|\.abi3|-[0-9a-f]{8}\b")  # what Python and auditwheel add to a name
_NAMED_SHARE = 0.1


def place(file: str | None, line: int | None) -> str | None:
    return file and os.path.basename(file) + (f":{line}" if line else "")


def function_name(qualified: str) -> str:
    return qualified.replace(".<locals>.", ".")


def call_name(call: Call) -> str:
    return function_name(call.name) if call.kind == "function" else call.name


def native_name(library: str, functions: Sequence[tuple[str | None, int]]) -> str:
    """A shared library, and those of its functions that take a good part of its time."""
    times: Counter[str] = Counter()
    for symbol, ns in functions:
        if symbol:
            times[_symbol_name(symbol)] += ns
    least = _NAMED_SHARE * sum(ns for _, ns in functions)
    names = ", ".join(name for name, ns in times.most_common(2) if ns >= least)
    return _BUILD_TAGS.sub("", os.path.basename(library)) + (f": {names}" if names else "")


def _symbol_name(symbol: str) -> str:
    """Without the return type, the template arguments and the parameters of a C++ function."""
    name, found = symbol.replace("(anonymous namespace)::", ""), 1
    while found:
        name, found = re.subn(r"<[^<>]*>|\([^()]*\)( const)?|\{[^{}]*\}(::)?| ?\[[^][]*\]", "", name)
    return name.rpartition(" ")[2] or symbol


def call_kind(call: Call) -> str:
    """Its `kind`, or `library` for a function that is not the user's."""
    return "library" if call.kind == "function" and (call.library or call.is_import) else call.kind


def device_name(device: str) -> str:
    return "RAM" if device == "cpu" else device


def memory_name(device: str) -> str:
    return "RAM" if device == "cpu" else f"Memory on {device}"


def process_name(tables: Tables, process: Process) -> str:
    """Empty for the only process of a profile."""
    if len(tables.processes) == 1:
        return ""
    pid = f"pid {process.pid}" if process.pid is not None else f"process {process.id}"
    if process.role == "main":
        return pid if process.rank is None else f"rank {process.rank}"
    return f"{process.role} {pid}" + ("" if process.rank is None else f" of rank {process.rank}")


def role_name(tables: Tables, role: Role) -> str:
    """Empty for the only process of a profile."""
    if len(tables.processes) == 1:
        return ""
    number = sum(process.role == role for process in tables.processes)
    if number == 1:
        return f"{role} process"
    return f"{units.counted(number, f'{role} process', f'{role} processes')} together"


def quoted(code: str) -> str:
    """In backticks; as in Markdown, more of them than it has in a row itself."""
    fence = "`" * (1 + max(map(len, re.findall("`+", code)), default=0))
    return f"{fence} {code.strip()} {fence}" if fence[1:] else f"`{code.strip()}`"


def pieces(sentence: str, quotes: Iterable[str] | None) -> list[str]:
    """Text and code in turn. The code is those of `quotes` that were `quoted`; with None, all that was."""
    wanted = _ANY_QUOTE if quotes is None else "|".join(re.escape(quoted(code)) for code in quotes)
    found, start = list[str](), 0
    for match in re.finditer(rf"(?<![^\s(])(?:{wanted})(?![`\w])", sentence, re.DOTALL) if wanted else ():
        found += sentence[start : match.start()], match[0].strip("`").strip()
        start = match.end()
    return [*found, sentence[start:]]


def joined(*phrases: str | None) -> str:
    return ", ".join(phrase for phrase in phrases if phrase)


def module_name(model: str, path: str, *, with_model: bool = False) -> str:
    """A path that begins with a number says nothing without its model."""
    needs_model = with_model or not path or path[0].isdecimal()
    return ".".join(filter(None, (model if needs_model else "", path)))
