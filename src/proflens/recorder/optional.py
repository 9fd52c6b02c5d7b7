"""`native` is the extension or, where that does not load, the little of it that annotated code needs."""

from __future__ import annotations

from proflens.recorder import extension

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

__all__ = ["native"]

# Programs use these as attributes, as in `timemory.component.WallClock`. A test holds them to the real list.
_COMPONENTS = """
    wall_clock monotonic_clock monotonic_raw_clock user_clock system_clock cpu_clock process_cpu_clock
    thread_cpu_clock user_mode_time kernel_mode_time cpu_util process_cpu_util thread_cpu_util peak_rss
    current_peak_rss page_rss virtual_memory num_minor_page_faults num_major_page_faults
    voluntary_context_switch priority_context_switch num_io_in num_io_out read_char written_char read_bytes
    written_bytes network_received network_sent trip_count
"""


class _StandIn:
    def call_unrecorded(self, function: Callable[..., object], *arguments: object) -> object:
        return function(*arguments)

    def list_metrics(self) -> list[tuple[str, str, str, bool]]:
        return [(name, "", "", False) for name in _COMPONENTS.split()]

    def start_measuring(self, components: int) -> bytes:
        return b""

    def measure_since(self, start: bytes) -> list[tuple[str, float, float]]:
        return [("", float("nan"), 0.0)]

    def set_usage_of_children(self, children: bool) -> None:
        pass


if TYPE_CHECKING or not extension.load_error():
    from proflens.recorder import _native as native
else:
    native = _StandIn()
