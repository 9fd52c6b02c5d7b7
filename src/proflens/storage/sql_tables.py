"""The model's tables as SQL tables. All follows from the fields, so a new table or column needs no edit."""

import dataclasses
import json
import math
import sqlite3
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from itertools import chain, repeat
from operator import attrgetter
from types import NoneType, UnionType
from typing import Any, Literal, NamedTuple, Union, get_args, get_origin, get_type_hints

import msgspec
import numpy as np

from proflens.model.rows import Row, Stats
from proflens.model.streams import Stream
from proflens.storage import columns

BLOCKS = "column_blocks"
_BATCH = 512  # rows; every pass over them then stays in the processor's cache
# The key column of a child table; `name` for all others.
_KEY_NAMES = {"memory": "device", "backward_memory": "device"}


class _Codec(NamedTuple):
    sql_type: str
    write: Callable[[Any], Any] | None = None
    read: Callable[[Any], Any] | None = None


def _write_text(text: str) -> str | bytes:
    try:
        text.encode()
    except UnicodeEncodeError:  # a file name that is not UTF-8, say; SQL text cannot hold it
        return text.encode(errors="surrogatepass")
    return text


def _read_text(text: str | bytes) -> str:
    return text.decode(errors="surrogatepass") if isinstance(text, bytes) else text


_CODECS: dict[Any, _Codec] = {
    int: _Codec("INTEGER", lambda number: number.item() if isinstance(number, np.generic) else number),
    bool: _Codec("INTEGER", int, bool),
    float: _Codec("REAL", lambda number: "NaN" if math.isnan(number) else float(number), float),
    str: _Codec("TEXT", _write_text, _read_text),
}


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else msgspec.structs.asdict(value)


_encode_quickly = msgspec.json.Encoder(enc_hook=_plain).encode
_encode_anything = json.JSONEncoder(default=_plain, separators=(",", ":")).encode


def _write_json(value: Any) -> str:
    """msgspec is far faster, but takes only valid text, and writes NaN as null."""
    try:
        text = _encode_quickly(value).decode()
    except UnicodeEncodeError:
        return _encode_anything(value)
    return _encode_anything(value) if "null" in text else text


def _read_spread(text: str) -> Any:
    try:
        return _decode_spread(text)
    except (msgspec.MsgspecError, UnicodeError):
        return json.loads(text)


_decode_spread = msgspec.json.Decoder(Stats).decode
_JSON = _Codec("TEXT", _write_json, json.loads)
_CODECS[Stats] = _Codec("TEXT", _write_json, _read_spread)


class _Layout(NamedTuple):
    cells: dict[str, _Codec]
    children: dict[str, type]  # fields of the form dict[str, SomeRow]
    arrays: dict[str, type]  # a stream's columns, with their dtypes


@cache
def _layout(kind: type) -> _Layout:
    layout = _Layout({}, {}, {})
    for name, hint in get_type_hints(kind).items():
        origin, arguments = get_origin(hint), get_args(hint)
        if origin is dict and isinstance(arguments[1], type) and issubclass(arguments[1], Row):
            layout.children[name] = arguments[1]
        elif array_of := _dtype(hint):
            layout.arrays[name] = array_of
        else:
            layout.cells[name] = _codec(hint)
    return layout


def _dtype(hint: Any) -> type | None:
    """The element type of NDArray[...], which numpy versions spell in several ways."""
    origin = get_origin(hint)
    if origin is not np.ndarray and getattr(origin, "__name__", None) != "NDArray":
        return None
    element = get_args(hint)[-1]
    found: type = (get_args(element) or (element,))[0]
    return found


def _codec(hint: Any) -> _Codec:
    if get_origin(hint) in (Union, UnionType):
        options = [option for option in get_args(hint) if option is not NoneType]
        return _codec(options[0]) if len(options) == 1 else _JSON
    return _CODECS.get(type(get_args(hint)[0]) if get_origin(hint) is Literal else hint, _JSON)


def sql_names(name: str, kind: type) -> list[str]:
    """Those that hold one table of the model, but for the blocks of streams."""
    return [name, *(f"{name}_{field}" for field in (() if kind is str else _layout(kind).children))]


def write_table(database: sqlite3.Connection, name: str, kind: type, rows: Sequence[Any]) -> None:
    numbers = {"row": (_Codec("INTEGER PRIMARY KEY"), range(len(rows)))}
    if kind is str:
        _create(database, name, {**numbers, "text": (_CODECS[str], rows)})
        return
    layout = _layout(kind)
    _create(database, name, {**numbers, **_cells(kind, rows)})
    for field, child_kind in layout.children.items():
        entries = [(n, *item) for n, row in enumerate(rows) for item in getattr(row, field).items()]
        owners, keys, children = zip(*entries, strict=True) if entries else ((), (), ())
        links = {"row": (_Codec("INTEGER"), owners), _KEY_NAMES.get(field, "name"): (_CODECS[str], keys)}
        _create(database, f"{name}_{field}", {**links, **_cells(child_kind, children)})
    for field, dtype in layout.arrays.items():
        database.execute(
            f"CREATE TABLE IF NOT EXISTS {BLOCKS} "
            "(stream TEXT, row INTEGER, name TEXT, length INTEGER, delta INTEGER, base INTEGER, data BLOB)"
        )
        for number, row in enumerate(rows):
            blocks = columns.encode(np.asarray(getattr(row, field), dtype))
            database.executemany(
                f"INSERT INTO {BLOCKS} VALUES (?, ?, ?, ?, ?, ?, ?)",
                ((name, number, field, *block) for block in blocks),
            )


def _cells(kind: type, rows: Sequence[Any]) -> dict[str, tuple[_Codec, Sequence[Any]]]:
    return {name: (codec, list(map(attrgetter(name), rows))) for name, codec in _layout(kind).cells.items()}


def _create(database: sqlite3.Connection, name: str, cells: dict[str, tuple[_Codec, Sequence[Any]]]) -> None:
    declared = ", ".join(f'"{column}" {codec.sql_type}' for column, (codec, _) in cells.items())
    database.execute(f'CREATE TABLE "{name}" ({declared})')
    # Binding a None is slow, so a column that has nothing else is left to its default.
    filled = {
        column: _written(*cell)
        for column, cell in cells.items()
        if any(value is not None for value in cell[1])
    }
    if filled:
        names, marks = ", ".join(f'"{column}"' for column in filled), ", ".join("?" * len(filled))
        database.executemany(
            f'INSERT INTO "{name}" ({names}) VALUES ({marks})', zip(*filled.values(), strict=True)
        )


def _written(codec: _Codec, column: Sequence[Any]) -> Iterable[Any]:
    """Most columns need no conversion, which is quicker to see for a whole column than for each value."""
    if codec is _CODECS[int] and set(map(type, column)) <= {int, NoneType}:
        return column
    if codec is _CODECS[str] and all(text is None or text.isascii() for text in set(column)):
        return column
    return _converted(codec.write, column)


def _converted(convert: Callable[[Any], Any] | None, column: Iterable[Any]) -> Iterable[Any]:
    return column if convert is None else [None if value is None else convert(value) for value in column]


def read_table(database: sqlite3.Connection, name: str, kind: type) -> tuple[Any, ...]:
    """A table or a defaulted column that the file lacks is no error; a value of the wrong type is."""
    if kind is str:
        texts = chain.from_iterable(_select(database, name, {"text": _CODECS[str]}))
        return msgspec.convert([record["text"] for record in texts], tuple[str, ...])
    layout = _layout(kind)
    children: dict[int, dict[str, dict[str, Any]]] = defaultdict(lambda: defaultdict(dict))
    for field, child_kind in layout.children.items():
        key = _KEY_NAMES.get(field, "name")
        cells = {key: _CODECS[str], **_layout(child_kind).cells}
        for child in chain.from_iterable(_select(database, f"{name}_{field}", cells)):
            children[child.pop("row")][field][child.pop(key)] = child
    rows: list[Any] = []
    for records in _select(database, name, layout.cells):
        for record in records if children else ():
            record.update(children.pop(record["row"], ()))
        rows += records if issubclass(kind, Stream) else msgspec.convert(records, list[kind])  # type: ignore[valid-type]
    if children:
        raise KeyError(next(iter(children)))
    if issubclass(kind, Stream):
        return _streams(database, name, kind, {record.pop("row"): record for record in rows})
    return tuple(rows)


def _select(
    database: sqlite3.Connection, name: str, cells: dict[str, _Codec]
) -> Iterator[list[dict[str, Any]]]:
    """A few records at a time."""
    present = {column[1] for column in database.execute(f'PRAGMA table_info("{name}")')}
    if not present:
        return
    codecs = {"row": _CODECS[int], **{column: codec for column, codec in cells.items() if column in present}}
    wanted = ", ".join(f"`{column}`" for column in codecs)
    cursor = database.execute(f'SELECT {wanted} FROM "{name}" ORDER BY rowid')
    while found := cursor.fetchmany(_BATCH):
        values = map(_read, codecs.values(), zip(*found, strict=True))
        yield list(map(dict, map(zip, repeat(tuple(codecs)), zip(*values, strict=True))))


def _read(codec: _Codec, column: Sequence[Any]) -> Iterable[Any]:
    """Texts and flags repeat, so each is converted once, and rows share it."""
    if codec.read is None or codec is _CODECS[float] or codec is _CODECS[Stats]:
        return _converted(codec.read, column)
    known = {value: None if value is None else codec.read(value) for value in set(column)}
    return map(known.__getitem__, column)


def _streams(
    database: sqlite3.Connection, name: str, kind: Any, records: dict[int, dict[str, Any]]
) -> tuple[Stream, ...]:
    if not records:
        return ()
    blocks = defaultdict(list)
    query = f"SELECT row, name, length, delta, base, data FROM {BLOCKS} WHERE stream = ? ORDER BY rowid"
    for number, field, *block in database.execute(query, [name]):
        blocks[number, field].append(columns.ColumnBlock(*block))
    hints = get_type_hints(kind)
    required = {
        field.name
        for field in dataclasses.fields(kind)
        if field.default is field.default_factory  # MISSING
    }
    streams = []
    for number, record in records.items():
        arrays = {
            field: columns.decode(blocks[number, field], dtype)
            for field, dtype in _layout(kind).arrays.items()
            if field in required or (number, field) in blocks
        }
        if len({len(array) for array in arrays.values()}) > 1:
            raise ValueError(f"the columns of {name} differ in length")
        cells = {field: msgspec.convert(value, hints[field]) for field, value in record.items()}
        streams.append(kind(**cells, **arrays))
    return tuple(streams)
