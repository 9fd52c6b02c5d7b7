"""The data frames and the long containers that the program's variables hold as resident memory peaks."""

from __future__ import annotations

import sys

from proflens.recorder import _native
from proflens.recorder.probes.memory_inspector import references, weights
from proflens.recorder.probes.memory_inspector.arrays import ARRAY, Arrays, loaded
from proflens.recorder.probes.memory_inspector.heap import Walk

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from proflens.recorder.context import Context

_SURVEYED_OBJECTS = 500
# A container is weighed rather than entered from so many items, or with more than so many frames.
_LONG, _LONG_DICT, _FEW = 50, 200, 4
_LEAST_BYTES = 1 << 20
_MOST_WEIGHED = 24
_LOCATED = 300  # items
_REGION = 1 << 20
_FRAMES = {
    "pandas": ("DataFrame", "Series"),
    "polars": ("DataFrame", "Series"),
    "pyarrow": ("Table", "RecordBatch", "ChunkedArray", "Array"),
}
# These may hold any frame's columns, and do not say.
_PLANS = (("polars", "LazyFrame"), ("polars.dataframe.group_by", "GroupBy"), ("polars", "SQLContext"))
_EXPORTED_IN_PLACE = ("Int", "UInt", "Float", "Bool", "String", "Binary", "Date", "Duration")


class Survey:
    def __init__(self, context: Context) -> None:
        self._context, self._session = context, context.session
        self._rows: dict[str, dict[str, Any]] = {}

    def take(self, *, at_high: bool) -> None:
        """One that comes afterwards only adds what the peak's line has stored since."""
        sole = dict(self._session.sole_variables()) if at_high and "polars" in sys.modules else {}
        kinds = {
            kind: f"{module}.{name}"
            for module, names in _FRAMES.items()
            for name in names
            if (kind := loaded(module, name)) is not None
        }
        frames = tuple(kinds)

        def is_whole(value: object) -> bool:
            length = references.length_of(value) or 0
            of_frames = length > _FEW and all(
                issubclass(type(item), frames) for item in references.last_items(value, 2)
            )
            return (
                length >= (_LONG_DICT if issubclass(type(value), dict) else _LONG)
                or of_frames
                or issubclass(type(value), frames)
            )

        rows = {}
        with Arrays() as arrays:
            walk = Walk(self._session, arrays, _SURVEYED_OBJECTS, graphs=False, ends_at=is_whole)
            found = [index for index, value in walk if is_whole(value)]
            for index in found[:_MOST_WEIGHED]:
                value = walk.values[index]
                kind = next((name for kind, name in kinds.items() if issubclass(type(value), kind)), None)
                row = self._of_frame(value, kind) if kind else self._of_container(arrays, value)
                if max(row["bytes"], row.get("spread", 0) // 16) >= _LEAST_BYTES:
                    if kind == "polars.DataFrame" and id(value) in sole and not walk.capped:
                        row |= {"variable": sole[id(value)], "own_bytes": _unshared_bytes(walk, value)}
                    rows[walk.text(index)] = row | {"name": walk.text(index)}
        if at_high:
            arenas, objects, holes = _native.heap_use()
            self._context.add_rows("heap_use", [{"arenas": arenas, "objects": objects, "holes": holes}])
        if rows or self._rows:
            self._rows = rows if at_high else rows | self._rows
            self._context.add_rows("holdings", list(self._rows.values()))

    def _of_frame(self, frame: Any, kind: str) -> dict[str, Any]:
        """Its class's own properties may be a subclass's, which is the program's code."""
        parts = references.attributes_of(frame)
        if kind.startswith("polars"):
            inner = parts.get("_df", parts.get("_s")) if weights.may_ask_polars(self._session) else None
            shape = () if inner is None else inner.shape() if "_df" in parts else (inner.len(),)
            return {"type": kind, "shape": shape, "bytes": weights.hidden_bytes(self._session, inner)}
        if kind.startswith("pandas"):
            shape = tuple(map(len, parts["_mgr"].axes))[::-1] if "_mgr" in parts else ()
        elif not _native.arrow_blocks(frame):  # after `to_pandas(self_destruct=True)`, any use would crash
            shape = ()
        else:
            shape = frame.shape if kind in ("pyarrow.Table", "pyarrow.RecordBatch") else (len(frame),)
        return {"type": kind, "shape": shape, "bytes": self._session.weigh(None, [frame], [])[0]}

    def _of_container(self, arrays: Arrays, container: Any) -> dict[str, Any]:
        length = references.length_of(container) or 0
        each, _ = weights.per_item(self._session, arrays, container, length)
        kind = references.container_type(container).__name__
        items = references.last_items(container, _LOCATED)
        regions = {(arrays.address(item) or id(item)) // _REGION for item in items}
        spread = _REGION * len(regions) * length // max(len(items), 1)
        return {"type": kind, "shape": (length,), "bytes": round(length * each), "spread": spread}


def _unshared_bytes(walk: Walk, frame: Any) -> int:
    """Of a polars frame's columns, those that no frame, series or array in sight has a buffer of.

    Rust's own counts cannot be read, so this is no proof.
    """
    plans = tuple(filter(None, (loaded(*name) for name in (*_PLANS, ("pyarrow", "Table")))))
    frames = (loaded("polars", "DataFrame"), loaded("polars", "Series"))
    if sys.getrefcount(frame._df) > 2 or any(issubclass(type(value), plans) for value in walk.values):
        return 0
    if any(map(_hides_frames, walk.values)):
        return 0
    taken = {walk.arrays.address(value) for value in walk.values if walk.arrays.kind(value) is ARRAY}
    for other in walk.values:
        if other is not frame and issubclass(type(other), frames):
            taken.update(address for _, buffers in _columns(other) for address in buffers)
    return sum(size for size, buffers in _columns(frame) if buffers and taken.isdisjoint(buffers))


def _hides_frames(value: object) -> bool:
    newest = references.last_items(value, 1) if (references.length_of(value) or 0) > _FEW else []
    return any(
        str(references.attributes_of(type(item)).get("__module__")).startswith("polars.") for item in newest
    )


def _columns(value: Any) -> list[tuple[int, list[int]]]:
    """The bytes and the buffers of each. Exporting any other type would convert it."""
    parts = references.attributes_of(value)
    columns = parts["_df"].get_columns() if "_df" in parts else [parts["_s"]] if "_s" in parts else []
    plain = (column for column in columns if str(column.dtype()).startswith(_EXPORTED_IN_PLACE))
    return [(c.estimated_size(), _native.exported_buffers(c.__arrow_c_stream__(None))) for c in plain]
