"""Unpickles plain data, and nothing that could run code."""

import io
import pickle
import pickletools
import re
from typing import Any, NoReturn

from proflens.base.errors import ProflensError

MAX_TUPLES = 10_000  # other than pairs of numbers; hashing a deeply nested tuple overflows the C stack
MAX_UNUSUAL = 10_000  # of the instructions below, which no snapshot needs, and which are slow to check
_UNUSUAL = {"POP", "POP_MARK", "DUP", "PROTO", "EMPTY_SET"}

_NUMBER = rb"(?:K.|M..|J....)"
_SHORT_TEXT = b"|".join(re.escape(bytes([n])) + b".{%d}" % n for n in range(256))
# A run of the instructions that need no check. Matching them here is ten times as fast as pickletools.
_HARMLESS = re.compile(
    rb"(?:[\x94(\]}aesuN\x88\x89)]|h.|j....|%s(?:%s\x86)?|\x8c(?:%s)|\x8a\x06.{6}|\x8a\x07.{7}|q.|r..[\0-\x0f]\0"
    rb"){0,100000}+" % (_NUMBER, _NUMBER, _SHORT_TEXT),
    re.DOTALL,
)


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise ProflensError(f"names {f'{module}.{name}'!a:.80}, and a snapshot holds only plain data")


def unpickle(data: bytes, path: str) -> Any:
    try:
        _check(data)
        return _Unpickler(io.BytesIO(data)).load()
    except ProflensError as error:
        raise ProflensError(f"{path} was not loaded: this pickle {error}") from None
    except MemoryError:
        raise
    except Exception as error:  # damaged pickles raise almost anything
        raise ProflensError(f"{path} is a cut or damaged pickle: {ascii(str(error))[1:-1]:.100}") from None


def _check(data: bytes) -> None:
    """The unpickler trusts sizes: one damaged byte could make it fill all memory."""
    stream, tuples, unusual = io.BytesIO(data), 0, 0
    while run := _HARMLESS.match(data, stream.tell()):
        stream.seek(run.end())
        code, argument, _ = next(pickletools.genops(stream))
        if code.name == "STOP":
            return
        if code.name.endswith("PUT") and not 0 <= argument <= len(data):  # type: ignore[operator]
            raise ValueError("it refers to more objects than it holds")
        unusual += code.name in _UNUSUAL
        if unusual > MAX_UNUSUAL:
            raise ProflensError(
                f"has more than {MAX_UNUSUAL:,} instructions that build no snapshot, the limit"
            )
        tuples += code.name.startswith("TUPLE")
        if tuples > MAX_TUPLES:
            raise ProflensError(f"has more than {MAX_TUPLES:,} tuples that may nest, the limit")
