"""`timer` and `rss_usage`: markers that print each measurement as it ends."""

from proflens.compat.timemory.bundle import auto_timer, auto_tuple, marker

__all__ = ["auto_timer", "auto_tuple", "marker", "rss_usage", "timer"]

_USAGE = (
    "page_rss",
    "peak_rss",
    "num_minor_page_faults",
    "num_major_page_faults",
    "voluntary_context_switch",
    "priority_context_switch",
)


class timer(auto_timer):
    def __init__(
        self,
        key: str = "",
        add_args: bool = False,
        is_class: bool = False,
        mode: str = "defer",
        **options: object,
    ) -> None:
        super().__init__(key, add_args, is_class, True, mode, **options)


class rss_usage(marker):
    def __init__(
        self,
        key: str = "",
        add_args: bool = False,
        is_class: bool = False,
        mode: str = "defer",
        **options: object,
    ) -> None:
        super().__init__(_USAGE, key, add_args, is_class, True, mode, **options)
