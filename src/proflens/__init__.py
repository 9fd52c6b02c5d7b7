"""Time, RAM and GPU memory of Python and PyTorch programs.

The names in `__all__` are public. Each is loaded when first used, so importing has no side effect.

PYTEST_DONT_REWRITE: pytest would warn that a package with a plugin was imported before it started.
"""

TYPE_CHECKING = False  # importing `typing` would cost more than all the rest
if TYPE_CHECKING:
    from proflens.annotations import Range, mark
    from proflens.api.loading import load
    from proflens.api.model_profiling import profile_model
    from proflens.api.profile import Profile
    from proflens.api.recording import record
    from proflens.api.switches import disable, enable, profile, switch
    from proflens.base.errors import ProflensError

__version__ = "0.1.0"

__all__ = [
    "Profile",
    "ProflensError",
    "Range",
    "disable",
    "enable",
    "load",
    "mark",
    "profile",
    "profile_model",
    "record",
    "switch",
]

_HOMES = {
    "Profile": "proflens.api.profile",
    "ProflensError": "proflens.base.errors",
    "Range": "proflens.annotations",
    "disable": "proflens.api.switches",
    "enable": "proflens.api.switches",
    "load": "proflens.api.loading",
    "mark": "proflens.annotations",
    "profile": "proflens.api.switches",
    "profile_model": "proflens.api.model_profiling",
    "record": "proflens.api.recording",
    "switch": "proflens.api.switches",
}
_NEED_THE_EXTENSION = ("Range", "mark", "profile_model", "record")


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'proflens' has no attribute {name!r}")
    from proflens.recorder import extension

    is_inert = name in _NEED_THE_EXTENSION and extension.load_error()
    home = extension.native if is_inert else __import__(_HOMES[name], fromlist=[name])
    value = globals()[name] = getattr(home, name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


def load_ipython_extension(shell: object) -> None:
    """For `%load_ext proflens`."""
    __import__("proflens.integrations.ipython", fromlist=["register"]).register(shell)
