"""`timemory.settings`, and the `TIMEMORY_*` variables."""

import os
from typing import Any

from proflens.compat.timemory._warn import unsupported, warn_once

_PREFIX = "TIMEMORY_"
_FALSE = ("0", "off", "false", "no", "n", "f")

_SUPPORTED: dict[str, Any] = {
    "enabled": True,
    "suppress_parsing": False,
    "library_dtor": True,
    "flat_profile": False,
    "timeline_profile": False,
    "max_depth": 65535,
    "collapse_processes": True,
    "node_count": 0,
    "enable_signal_handler": False,
    "collapse_threads": True,
    **dict.fromkeys(("global_components", "components", "profiler_components", "trace_components"), ""),
    **{f"{kind}_output": True for kind in ("auto", "cout", "file", "text", "json", "tree")},
    "output_path": "timemory-output",
    "output_prefix": "",
    "diff_output": False,
    "input_path": "",
    "input_prefix": "",
    "time_output": False,
    "time_format": "%F_%I.%M_%p",
    "plot_output": False,
    "dart_output": False,
    "dart_type": "",
    "dart_count": 1,
    "dart_label": True,
    **{f"{kind}{name}": -1 for kind in ("", "timing_", "memory_") for name in ("precision", "width")},
    **{f"{kind}scientific": False for kind in ("", "timing_", "memory_")},
    "timing_units": "",
    "memory_units": "",
    "max_width": 120,
    **{f"print_{column}": True for column in ("count", "depth", "metric", "units", "sum", "mean", "self")},
    **{f"print_{column}": True for column in ("stats", "min", "max", "stddev")},
    "print_variance": False,
}

# With the value that describes what the adapter does. Any other value warns.
_FIXED: dict[str, Any] = {
    "verbose": 0,
    "debug": False,
    "banner": False,
    "library_ctor": True,
    "stack_clearing": True,
    "flamegraph_output": False,
    "ctest_notes": False,
    "input_extensions": "json,xml",
    "mpi_init": False,
    "mpi_finalize": False,
    "mpi_thread": False,
    "mpip_components": "",
    "ompt_components": "",
    "ncclp_components": "",
    "throttle_count": 10000,
    "throttle_value": 10000,
    "suppress_config": True,
    "config_file": "",
}

_DEFAULTS = _SUPPORTED | _FIXED


class Settings:
    """Each attribute has a variable: `TIMEMORY_` and its name in upper case.

    Variables are read at import, by `timemory_init` and by `parse`. `components` is for `region`, the `dart_`
    settings are for CTest, and `plot_output` needs matplotlib.
    """

    def __init__(self) -> None:
        vars(self).update(_DEFAULTS)

    def parse(self) -> None:
        """Reads the environment. A variable that is set replaces a value assigned in code."""
        for variable, text in list(os.environ.items()) if not self.suppress_parsing else ():
            name = variable.removeprefix(_PREFIX).lower()
            if variable.startswith(_PREFIX) and name not in _DEFAULTS:
                unsupported(f"the variable {variable}")
            elif variable.startswith(_PREFIX) and (text.strip() or _DEFAULTS[name] == ""):
                setattr(self, name, text)

    def read(self, file: object) -> None:
        unsupported("settings.read()")

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"timemory has no setting {name!r}")

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in _DEFAULTS:
            unsupported(f"the setting {name}")
        else:
            try:
                value = _converted(value, type(_DEFAULTS[name]))
            except (TypeError, ValueError):
                return warn_once(f"the setting {name} takes a whole number, so {value!r} has no effect")
            if value != _FIXED.get(name, value):
                unsupported(f"the setting {name}")
        vars(self)[name] = value


def _converted(value: Any, kind: type) -> Any:
    if kind is bool and isinstance(value, str):
        return value.strip().lower() not in _FALSE
    if kind is str and isinstance(value, list | tuple):
        return ",".join(value)
    return kind(value)


def add_arguments(parser: Any = None, *args: object, **kwargs: object) -> Any:
    unsupported("add_arguments()")
    return parser


settings = Settings()
