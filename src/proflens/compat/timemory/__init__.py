"""timemory's Python API on the proflens recorder: `import proflens.compat.timemory as timemory`."""

from proflens.compat.timemory import bundle, component, profiler, region, signals, tools, trace, util
from proflens.compat.timemory._lifecycle import (
    disable,
    enable,
    finalize,
    is_enabled,
    set_rusage_children,
    set_rusage_self,
    timemory_init,
    toggle,
)
from proflens.compat.timemory._results import clear, get, get_text, report, size
from proflens.compat.timemory._settings import add_arguments, settings
from proflens.compat.timemory.bundle import auto_timer, auto_tuple, marker
from proflens.compat.timemory.profiler import noprofile, profile
from proflens.compat.timemory.signals import (
    disable_signal_detection,
    enable_signal_detection,
    set_exit_action,
)
from proflens.compat.timemory.trace import notrace
from proflens.compat.timemory.util import rss_usage, timer

init = initialize = timemory_init
timemory_finalize = finalize

__all__ = [
    "add_arguments",
    "auto_timer",
    "auto_tuple",
    "bundle",
    "clear",
    "component",
    "disable",
    "disable_signal_detection",
    "enable",
    "enable_signal_detection",
    "finalize",
    "get",
    "get_text",
    "init",
    "initialize",
    "is_enabled",
    "marker",
    "noprofile",
    "notrace",
    "profile",
    "profiler",
    "region",
    "report",
    "rss_usage",
    "set_exit_action",
    "set_rusage_children",
    "set_rusage_self",
    "settings",
    "signals",
    "size",
    "timemory_finalize",
    "timemory_init",
    "timer",
    "toggle",
    "tools",
    "trace",
    "util",
]
