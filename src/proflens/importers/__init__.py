"""PyTorch traces and CUDA memory snapshots, read into tables without torch.

The readers are imported when a file needs them, so that opening a saved profile does not pay for them.
"""

import json
import re
import zlib

from proflens.model.tables import Tables

GZIP_MAGIC = b"\x1f\x8b"

_PICKLE = re.compile(rb"\x80[\x02-\x05]|\(dp0\n|\}q\x00|c[\w.]+\n\w+\n[(pq]")


def is_snapshot(path: str, head: bytes) -> bool:
    """True of any pickle: `read_snapshot` can say best why one is refused."""
    if head.startswith(GZIP_MAGIC):
        try:
            head = zlib.decompressobj(zlib.MAX_WBITS | 16).decompress(head, 256)
        except zlib.error:
            return False
    return bool(_PICKLE.match(head))


def is_trace(path: str, head: bytes) -> bool:
    """True of any JSON or gzip file, for the same reason."""
    if head.startswith(GZIP_MAGIC):
        return True
    text = head.decode(json.detect_encoding(head), "replace").lstrip(" \t\r\n\ufeff")
    return bool(head) and text[:1] in ("{", "[", "")


def read_snapshot(path: str) -> Tables:
    from proflens.importers import snapshot

    return snapshot.read(path)


def read_trace(path: str) -> Tables:
    from proflens.importers import trace

    return trace.read(path)
