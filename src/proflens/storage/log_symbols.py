"""The names of the functions in a shared library, from its ELF symbol table."""

import ctypes
import os
import re
import stat
from functools import cache, lru_cache
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from proflens.model.streams import Column

_MAGIC = b"\x7fELF\x02\x01"  # 64 bits, little-endian
_PT_LOAD, _SHT_SYMTAB, _SHT_DYNSYM, _STT_FUNC = 1, 2, 11, 2
_LONGEST_NAME = 8192
_LONGEST_MANGLED = 100  # what is shown of a name that the demangler gives up on


def _struct(size: int, /, **fields: tuple[str, int]) -> np.dtype[np.void]:
    """Each field is its type and its offset."""
    types, offsets = zip(*fields.values(), strict=True)
    return np.dtype({"names": list(fields), "formats": types, "offsets": offsets, "itemsize": size})


_FILE = _struct(64, phoff=("<i8", 32), shoff=("<i8", 40), phnum=("<u2", 56), shnum=("<u2", 60))
_SEGMENT = _struct(56, type=("<u4", 0), offset=("<i8", 8), vaddr=("<i8", 16), filesz=("<i8", 32))
_SECTION = _struct(64, type=("<u4", 4), offset=("<i8", 24), size=("<i8", 32), link=("<u4", 40))
_SYMBOL = _struct(24, name=("<u4", 0), info=("u1", 4), shndx=("<u2", 6), value=("<i8", 8), size=("<i8", 16))


def functions_at(path: str, offsets: Column) -> list[str | None]:
    """For offsets in the file. None where no symbol covers one, and for all if the file cannot be read."""
    try:
        status = os.stat(path)
        if stat.S_ISREG(status.st_mode):
            return _symbols(path, (status.st_ino, status.st_mtime_ns, status.st_size)).names_at(offsets)
    except (OSError, ValueError, IndexError):
        pass
    return [None] * len(offsets)


@lru_cache(maxsize=256)  # the processes of a job load the same libraries
def _symbols(path: str, version: object) -> "_Symbols":
    return _Symbols(path)


class _Symbols:
    """The names stay in the file until they are asked for: a large library has tens of megabytes of them."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._names: dict[int, str | None] = {-1: None}  # by their place in the file
        with open(path, "rb") as file:
            if file.read(len(_MAGIC)) != _MAGIC:
                raise ValueError("not an ELF file")
            (header,) = _read(file, _FILE, 0, 1)
            segments = _read(file, _SEGMENT, header["phoff"], header["phnum"])
            sections = _read(file, _SECTION, header["shoff"], header["shnum"])
            # A library that was stripped of the first table may still export its functions in the second.
            table = np.concatenate(
                [sections[sections["type"] == kind] for kind in (_SHT_SYMTAB, _SHT_DYNSYM)]
            )[0]
            symbols = _read(file, _SYMBOL, table["offset"], table["size"] // _SYMBOL.itemsize)
        self._segments = segments[segments["type"] == _PT_LOAD]
        symbols = symbols[
            (symbols["info"] & 15 == _STT_FUNC) & (symbols["shndx"] > 0) & (symbols["size"] > 0)
        ]
        # Of several names for one address the last counts: an exported one rather than a local one.
        symbols = symbols[np.lexsort((symbols["info"] >> 4, symbols["size"], symbols["value"]))]
        self._starts = symbols["value"].copy()
        self._ends = np.append(self._starts + symbols["size"], -1)
        self._places = np.append(symbols["name"].astype(np.int64) + sections["offset"][table["link"]], -1)

    def names_at(self, offsets: Column) -> list[str | None]:
        addresses = np.full(len(offsets), -1)
        for _, start, address, size in self._segments.tolist():
            inside = (start <= offsets) & (offsets < start + size)
            addresses[inside] = offsets[inside] - start + address
        symbol = np.searchsorted(self._starts, addresses, "right") - 1
        places = np.where(addresses < self._ends[symbol], self._places[symbol], -1).tolist()
        if unknown := set(places) - self._names.keys():
            with open(self._path, "rb") as file:
                for place in unknown:
                    file.seek(place)
                    name = file.read(_LONGEST_NAME).partition(b"\0")[0]
                    self._names[place] = readable(name.decode(errors="replace")) or None
        return [self._names[place] for place in places]


def _read(file: BinaryIO, layout: np.dtype[np.void], offset: int, count: int) -> NDArray[np.void]:
    size = int(count) * layout.itemsize
    if not 0 <= size <= file.seek(0, os.SEEK_END) - int(offset):
        raise ValueError("the file is cut short")
    file.seek(offset)
    return np.frombuffer(file.read(size), layout)


# What compilers add to a part or a copy of a function, and to the name of one in Rust.
_CLONE = re.compile(r"(\.(cold|isra|constprop|part|lto_priv|llvm|localalias|_omp_fn|\d+))+$")
_RUST_HASH = re.compile(r"::h[0-9a-f]{16}$")
# An operator's name may hold brackets and spaces, so it is one token.
_TOKEN = re.compile(r"\boperator(?:\(\)|\[\]|<=>|<<=?|>>=?|[<>]=?|->\*?| [\w:]+(?:\[\])?)|\{lambda|\w+|.")
_OPENING, _CLOSING = ("(", "<", "[", "{"), (")", ">", "]", "}")
_QUALIFIERS = re.compile(r"( (const|volatile|&&?))+(?=::|$)")


def readable(symbol: str) -> str:
    """Without the return type, the template arguments and the parameters.

    A template that is given a lambda goes by the function that has the lambda. The code of a kernel is there,
    inlined into a wrapper such as `c10::function_ref::callback_fn`, whose own name says nothing.
    """
    symbol = _CLONE.sub("", symbol.partition("@")[0])
    if not symbol.startswith("_Z"):
        return symbol
    name = _demangled(symbol) or ""
    levels: list[list[str]] = [[]]  # the tokens so far, inside each bracket that is open
    for token in _TOKEN.findall(name.replace("(anonymous namespace)::", "")):
        if token == "{lambda":
            levels[-1].append("lambda")
            break
        if token in _OPENING:
            levels.append([])
        elif token in _CLOSING and len(levels) > 1:
            levels.pop()
        else:
            levels[-1].append(token if token == " " else token.replace(" ", "\0"))
    words = _QUALIFIERS.sub("", "".join(levels[-1])).split()
    return _RUST_HASH.sub("", words[-1].replace("\0", " ")) if words else symbol[:_LONGEST_MANGLED]


def _demangled(symbol: str) -> str | None:
    library = _cxx_runtime()
    text = library.__cxa_demangle(symbol.encode(), None, None, None)
    try:
        return ctypes.string_at(text).decode(errors="replace") if text else None
    finally:
        ctypes.CDLL(None).free(ctypes.c_void_p(text))


@cache
def _cxx_runtime() -> ctypes.CDLL:
    library = ctypes.CDLL("libstdc++.so.6")
    library.__cxa_demangle.restype = ctypes.c_void_p
    return library
