"""The text of the files that a log names.

A log beside a job's output may be left there, so it has only their checksums. The texts are in a file of the
same format in the job's temporary folder.
"""

import os
import zlib
from contextlib import suppress
from typing import Any

from proflens.base.errors import ProflensError
from proflens.storage import log_format


class Texts:
    def __init__(self) -> None:
        self._contents: dict[tuple[int, int], bytes] = {}
        self.lost: set[str] = set()  # the paths of those that were not found

    def add(self, data: bytes | bytearray) -> None:
        """A damaged file adds none."""
        with suppress(ProflensError, *log_format.DAMAGE):
            for row in log_format.decode(data).rows("texts"):
                self._contents[len(row.content), zlib.crc32(row.content)] = row.content

    def of(self, source: Any) -> bytes | None:
        """Without the temporary folder, a file that has not changed since will do."""
        if len(source.content) == source.size:
            return source.content  # type: ignore[no-any-return]
        key = source.size, source.checksum
        if key not in self._contents and source.path not in self.lost:
            with suppress(OSError, ValueError):
                if os.path.isfile(source.path) and os.path.getsize(source.path) == source.size:
                    with open(source.path, "rb") as file:
                        content = file.read(source.size)
                    self._contents[len(content), zlib.crc32(content)] = content
        if key not in self._contents:
            self.lost.add(source.path)
        return self._contents.get(key)
