"""Tries what native code assumes of Arrow's tables, on ones whose buffers and owners are known."""

from __future__ import annotations

from proflens.recorder import _native, interruptions

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def learn(arrow: Any) -> bool:
    """`arrow` is `pyarrow.lib`. The default pool's statistics are left as they are."""
    try:
        batch_cache = _batch_cache(arrow)
    except (AttributeError, TypeError, ValueError) as error:
        interruptions.pass_on(error)
        batch_cache = 0
    _native.set_arrow_layout(batch_cache)
    return bool(batch_cache)


def _batch_cache(arrow: Any) -> int:
    """See native/inspector/data_frames.h."""
    addresses = []

    def column() -> Any:
        whole = arrow.allocate_buffer(64, arrow.system_memory_pool())
        addresses.append(whole.address)
        return arrow.Array.from_buffers(arrow.int64(), 1, [None, whole.slice(0, 8)], 0)

    kept = column()
    cases = [
        [arrow.Table.from_arrays([kept, column()], ["shared", "own"])],
        [arrow.RecordBatch.from_arrays([kept, column()], ["shared", "own"])],
    ]
    cases[1][0].column(0)  # which the batch then keeps
    expected = [{addresses[0]: False, own: True} for own in addresses[1:]]
    for place in range(56, 136, 8):
        if [_native.examine_data_frame(case, place) for case in cases] == expected:
            return place
    return 0
