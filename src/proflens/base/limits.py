"""The most that a file may hold. Each is far above what real runs write."""

from proflens.base.errors import ProflensError

GIB = 2**30

FILE_BYTES = 64 * GIB  # of a trace or a profile, unzipped
SNAPSHOT_BYTES = LOG_BYTES = 4 * GIB  # these are read whole
EXPANSION = 200  # of compressed data, once that comes to 1/64 of its limit; real traces reach 30
EVENTS = 100_000_000
SNAPSHOT_ROWS = 10_000_000
ROWS = 20_000_000  # of one table that is read into objects
NAMES = 1_000_000  # distinct ones in a trace, of each of operators, threads and places
DEVICES = 1024
SPAN_DEPTH = 10_000
LINE_NUMBER = 2_000_000


def check(path: str, what: str, amount: float, limit: int) -> None:
    if amount > limit:
        most = f"{limit // GIB} GiB" if limit >= GIB else f"{limit:,}"
        raise ProflensError(f"{path} has more than {most} {what}, the limit")


def check_expansion(path: str, expanded: float, stored: int, limit: int) -> None:
    check(path, "of data", expanded, limit)
    if expanded > max(limit // 64, EXPANSION * stored):
        raise ProflensError(f"{path} expands to more than {EXPANSION} times its size, the limit")
