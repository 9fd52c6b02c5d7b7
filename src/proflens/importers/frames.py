"""Finds the user's own code among the frames of a stack that was recorded elsewhere."""

import re
import sys
from functools import lru_cache

from proflens.model.nesting import NONE

_FRAME = re.compile(r"(.+?)\((\d{1,9})\): ", re.DOTALL)
_INSTALLED = re.compile(r"[/\\](?:site-packages|dist-packages|lib[/\\]python\d[\d.]*t?|torch)[/\\]")
_NATIVE = re.compile(r"(?:\.(?:c|cc|cpp|cu|cuh|h|hpp|S|so)|^\?*)$")
_NOTEBOOK = ("<ipython-input", "<stdin>", "<python-input")
_UNESCAPED = str.maketrans({"\b": r"\b", "\f": r"\f", "\n": r"\n", "\r": r"\r", "\t": r"\t"})


class Places:
    """Numbers each distinct file and line."""

    def __init__(self) -> None:
        self._numbers: dict[tuple[str, int], int] = {}

    def __len__(self) -> int:
        return len(self._numbers)

    def number(self, file: str, line: int) -> int:
        return self._numbers.setdefault((file, line), len(self._numbers))

    def of_stack(self, stack: str) -> int:
        """The first of the user's frames in `file(line): function;...`, which has the innermost first."""
        for frame in stack.split(";"):
            if found := _FRAME.match(frame):
                # Unescaped, the path "src\net\train.py" happens to be valid JSON, with a newline and a tab.
                file = found[1].translate(_UNESCAPED)
                if is_own_code(file):
                    return self.number(file, int(found[2]))
        return NONE

    def all(self) -> tuple[tuple[str, int], ...]:
        return tuple(self._numbers)


@lru_cache(maxsize=4096)
def is_own_code(file: str) -> bool:
    """Newer traces cut `sys.path` off a file's name; only torch and the standard library are then known."""
    if file.startswith("<"):
        return file.startswith(_NOTEBOOK)
    package = re.split(r"[/\\.]", file, maxsplit=1)[0]
    library = package in ("torch", "torchvision", "torchaudio") or package in sys.stdlib_module_names
    return not (library or _INSTALLED.search(file) or is_native(file))


def is_native(file: str) -> bool:
    return bool(_NATIVE.search(file))
