"""The `.proflens` file: one SQLite database."""

import os
import shutil
import sqlite3
import struct
import tempfile
import zlib
from contextlib import closing
from pathlib import Path

import msgspec

from proflens.analysis.bulk import without_collections
from proflens.base import limits
from proflens.base.errors import ProflensError, cause_of
from proflens.base.files import StrPath, replace_whole
from proflens.jobs import scratch
from proflens.model.builder import TABLE_TYPES
from proflens.model.tables import Tables
from proflens.storage import versions
from proflens.storage.profile_checks import check_database, check_references
from proflens.storage.sql_tables import read_table, write_table

APPLICATION_ID = int.from_bytes(b"PLNS")

_MAGIC = b"SQLite format 3\0"
_HEADER = struct.Struct(">16sH10xI28xI4xI28x")  # magic, page size, pages, user_version, application_id
_DAMAGE = (
    sqlite3.Error,
    zlib.error,
    msgspec.MsgspecError,
    ValueError,
    TypeError,
    LookupError,
    RecursionError,
)


def write_profile(tables: Tables, path: StrPath) -> None:
    # SQLite's locks fail on shared folders, so the database is built on the local disk.
    with (
        replace_whole(path) as stream,
        tempfile.TemporaryDirectory(prefix=scratch.prefix_in(tempfile.gettempdir())) as folder,
    ):
        local = os.path.join(folder, "profile")
        try:
            _build(tables, local)
        except sqlite3.Error as error:
            raise OSError(None, f"{error} (in {os.path.dirname(folder)}, where it is built)") from None
        with open(local, "rb") as built:
            shutil.copyfileobj(built, stream, 1 << 20)


def _build(tables: Tables, path: str) -> None:
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.executescript(
            "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; BEGIN;"
            f"PRAGMA user_version = {versions.current()}; PRAGMA application_id = {APPLICATION_ID};"
        )
        for name, kind in TABLE_TYPES.items():
            write_table(database, name, kind, getattr(tables, name))
        database.execute("COMMIT")


def is_profile(head: bytes) -> bool:
    """True of any SQLite file, also a cut one: `read_profile` can say best what is wrong with it."""
    return bool(head) and _MAGIC.startswith(head[: len(_MAGIC)])


@without_collections()
def read_profile(path: StrPath) -> Tables:
    name = os.fspath(path)
    version = _checked_version(name)
    address = f"{Path(name).resolve().as_uri()}?mode=ro&immutable=1"
    try:
        with closing(sqlite3.connect(address, uri=True)) as file:
            check_database(file, name, os.path.getsize(name))
            with versions.upgraded(file, version) as database:
                rows = {table: read_table(database, table, kind) for table, kind in TABLE_TYPES.items()}
        tables = Tables(**rows)
        check_references(tables)
    except _DAMAGE as error:
        cause = "a row refers to one that is missing" if isinstance(error, LookupError) else str(error)
        raise ProflensError(f"{name} is damaged: {ascii(cause)[1:-1]:.120}") from None
    return tables


def _checked_version(name: str) -> int:
    try:
        with open(name, "rb") as stream:
            head, size = stream.read(_HEADER.size), os.fstat(stream.fileno()).st_size
    except OSError as error:
        raise ProflensError(f"cannot read {name}: {cause_of(error)}") from None
    limits.check(name, "of data", size, limits.FILE_BYTES)
    if not head:
        raise ProflensError(f"{name} is empty")
    if not is_profile(head):
        raise ProflensError(f"{name} is not a proflens profile")
    if len(head) < _HEADER.size:
        raise ProflensError(f"{name} is cut short: it has only {size} bytes")
    _, page_size, pages, version, application = _HEADER.unpack(head)
    if application != APPLICATION_ID or version < 1:
        raise ProflensError(f"{name} is an SQLite database, but not a proflens profile")
    if version > versions.current():
        raise ProflensError(
            f"{name} was written by a newer proflens (format {version}; this one reads up to "
            f"{versions.current()}): upgrade proflens to open it"
        )
    if size < pages * page_size:
        raise ProflensError(f"{name} is cut short: it has {size:,} of its {pages * page_size:,} bytes")
    return int(version)
