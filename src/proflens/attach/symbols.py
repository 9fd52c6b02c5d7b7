"""The exported symbols of another process's interpreter.

They are read from its memory, since its files may lie in another mount namespace, or have been replaced.
"""

import os
import struct
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, partial, reduce
from typing import Any, ClassVar

from proflens.attach import proc

AT_PHDR, AT_RANDOM = 3, 25
_MAGIC = b"\x7fELF\x02\x01"  # 64 bits, little-endian
_PT_LOAD, _PT_DYNAMIC = 1, 2
_DT_HASH, _DT_STRTAB, _DT_SYMTAB, _DT_GNU_HASH = 4, 5, 6, 0x6FFFFEF5
_LONGEST_CHAIN = 1000


class Memory:
    """It stays that of one program: after an exec or an exit nothing can be read."""

    def __init__(self, pid: int) -> None:
        self._file = open(f"/proc/{pid}/mem", "rb", buffering=0)  # noqa: SIM115

    def unpack(self, layout: str, address: int) -> tuple[Any, ...]:
        """Raises OSError where there is nothing."""
        try:
            return struct.unpack(layout, os.pread(self._file.fileno(), struct.calcsize(layout), address))
        except (struct.error, OverflowError):
            raise OSError("cannot read that address") from None

    def close(self) -> None:
        self._file.close()


class _LoadedObject:
    def __init__(self, memory: Memory, start: int) -> None:
        self._memory = memory
        magic, headers, count = memory.unpack("<6s26xQ16xH", start)
        if magic != _MAGIC:
            raise OSError("not an ELF file")
        segments = [memory.unpack("<I12xQ16xQ", start + headers + 56 * n) for n in range(count)]
        self._bias = start - min((at for kind, at, _ in segments if kind == _PT_LOAD), default=0)
        self._tables: dict[int, int] = {}
        for at, size in (segment[1:] for segment in segments if segment[0] == _PT_DYNAMIC):
            words = memory.unpack(f"<{min(size, 8192) // 16 * 2}Q", self._bias + at)
            # glibc relocates these addresses in place, and musl does not.
            for tag, value in zip(words[::2], words[1::2], strict=True):
                self._tables[tag] = value if value >= start else value + self._bias

    def find(self, name: bytes) -> int:
        unpack, tables = self._memory.unpack, self._tables
        if _DT_SYMTAB not in tables or _DT_STRTAB not in tables:
            raise OSError("it has no symbols, or is still being loaded")
        for index in self._gnu_chain(name) if _DT_GNU_HASH in tables else self._old_chain(name):
            place, section, value = unpack("<I2xHQ", tables[_DT_SYMTAB] + 24 * index)
            if section and unpack(f"{len(name) + 1}s", tables[_DT_STRTAB] + place) == (name + b"\0",):
                return int(self._bias + value)
        return 0

    def _gnu_chain(self, name: bytes) -> Iterator[int]:
        unpack, table = self._memory.unpack, self._tables[_DT_GNU_HASH]
        wanted = reduce(lambda hash, byte: (hash * 33 + byte) & 0xFFFFFFFF, name, 5381)
        count, first, filter_words = unpack("<3I", table)
        buckets = table + 16 + 8 * filter_words
        (start,) = unpack("<I", buckets + 4 * (wanted % max(count, 1)))
        for index in range(start, start + _LONGEST_CHAIN) if start >= max(first, 1) else ():
            (hash,) = unpack("<I", buckets + 4 * (count + index - first))
            if hash | 1 == wanted | 1:
                yield index
            if hash & 1:
                return

    def _old_chain(self, name: bytes) -> Iterator[int]:
        unpack, table = self._memory.unpack, self._tables.get(_DT_HASH, 0)
        wanted = 0
        for byte in name:
            wanted = (wanted << 4) + byte
            wanted = (wanted ^ (wanted & 0xF0000000) >> 24) & 0x0FFFFFFF
        (count,) = unpack("<I", table)
        (index,) = unpack("<I", table + 8 + 4 * (wanted % max(count, 1)))
        for _ in range(_LONGEST_CHAIN):
            if not index:
                return
            yield index
            (index,) = unpack("<I", table + 8 + 4 * (count + index))


class Symbols:
    """Of the program and then of any libpython, as the dynamic linker looks for them."""

    # From a file's start, by its device and inode: the processes of a job all run the same files.
    _offsets: ClassVar[dict[tuple[bytes, bytes, str], int | None]] = {}

    def __init__(self, pid: int, memory: Memory) -> None:
        headers = proc.auxiliary_vector(pid).get(AT_PHDR, 0)
        program, libraries = [], []
        for line in proc.read(pid, "maps").splitlines():
            if b" 00000000 " in line and b"/" in line:
                span, _, _, device, inode, _ = line.split(maxsplit=5)
                start, end = (int(address, 16) for address in span.split(b"-"))
                if start <= headers < end:
                    program.append((start, device, inode))
                elif b"python" in line.rpartition(b"/")[2].partition(b".")[0]:
                    libraries.append((start, device, inode))
        self._program, self._files = program, program + libraries
        self._loaded_at = cache(partial(_LoadedObject, memory))

    def find(self, name: str) -> int:
        """0 if there is none."""
        for start, device, inode in self._files:
            key = device, inode, name
            if key not in self._offsets:
                with suppress(OSError):
                    address = self._loaded_at(start).find(name.encode())
                    # A library may be half loaded, so only the program's lack of a symbol is certain.
                    if address or (start, device, inode) in self._program:
                        self._offsets[key] = address - start if address else None
            if offset := self._offsets.get(key):
                return start + offset
        return 0
