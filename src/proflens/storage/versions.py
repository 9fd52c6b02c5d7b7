"""The versions of the profile file, and the steps that bring an old file up to today's.

A new table, or a new field with a default, needs no new version. A renamed or removed one does, as does a
new value of a `Literal` or a changed meaning: append the SQL that turns the last format into the new one.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager

# The first leads from version 1 to 2.
UPGRADES: list[str] = [
    "",  # `hits`, `calls` and `count` may be null. Every row of version 1 means what it did.
]


def current() -> int:
    return 1 + len(UPGRADES)


@contextmanager
def upgraded(database: sqlite3.Connection, version: int) -> Iterator[sqlite3.Connection]:
    """The database itself, or an upgraded copy in memory. The file never changes."""
    if version == current():
        yield database
        return
    with closing(sqlite3.connect(":memory:")) as copy:
        database.backup(copy)
        copy.executescript(";".join(UPGRADES[version - 1 :]))
        yield copy
