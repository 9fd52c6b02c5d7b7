"""The committed profiles of each version of the file, and what is expected of them."""

import dataclasses
import json
import zlib
from pathlib import Path

import msgspec
import numpy as np

FOLDER = Path(__file__).parent / "compatibility"
KEPT = sorted(FOLDER.glob("format-*/*.proflens"))


def content(profile):
    """All that is stored, as plain values, and where the findings point."""
    tables = profile._tables
    found = {
        field.name: list(map(_plain, getattr(tables, field.name))) for field in dataclasses.fields(tables)
    }
    found["findings"] = [[row["kind"], row["file"], row["line"]] for row in profile.to_dict()["findings"]]
    return json.loads(json.dumps(found, default=msgspec.to_builtins))


def _plain(row):
    if not dataclasses.is_dataclass(row):
        return msgspec.to_builtins(row)
    cells = {field.name: getattr(row, field.name) for field in dataclasses.fields(row)}
    return {name: _digest(cell) if isinstance(cell, np.ndarray) else cell for name, cell in cells.items()}


def _digest(column):
    return {"length": len(column), "crc32": zlib.crc32(json.dumps(column.tolist()).encode())}


def expectation_of(path):
    return path.with_suffix(".json")
