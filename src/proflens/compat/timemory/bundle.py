"""`marker` and `auto_timer`: one entry for a region."""

from collections.abc import Callable
from functools import partial
from types import FrameType

from proflens.compat.timemory._components import WALL_CLOCK, catalogue, names_in
from proflens.compat.timemory._labels import MODES, label_of
from proflens.compat.timemory._recording import recording
from proflens.compat.timemory._scopes import Closer, Invocation, Measurement
from proflens.compat.timemory._settings import settings
from proflens.compat.timemory._warn import unsupported_options, warn_once
from proflens.recorder import components
from proflens.recorder.extension import native

__all__ = ["auto_timer", "auto_tuple", "marker"]


class marker(Measurement):
    """`report_at_exit` prints each measurement as it ends. As in timemory, `is_class` changes nothing."""

    def __init__(
        self,
        components: object = (),
        key: str = "",
        add_args: bool = False,
        is_class: bool = False,
        report_at_exit: bool = False,
        mode: str = "defer",
        **options: object,
    ) -> None:
        super().__init__()
        if mode not in MODES:
            warn_once(f"mode must be one of {', '.join(MODES)}, so {mode!r} has no effect")
        unsupported_options(type(self).__name__, options)
        self._components, self._prints = components, report_at_exit
        self._label = partial(label_of, key=key, add_args=add_args, mode=mode if mode in MODES else "defer")

    def _opener(self, place: FrameType | Invocation) -> Callable[[], Closer]:
        return partial(self._open, self._label(place))

    def _open(self, label: str) -> Closer:
        names = names_in(self._components) or names_in(settings.global_components) or (WALL_CLOCK,)
        region = recording.open(label, names)
        stopwatch = native.Adapter.start_stopwatch(components.as_set(names)) if self._prints else None

        def close() -> None:
            samples = stopwatch() if stopwatch else None
            recording.close(region)
            if samples is not None:
                print(f">>> {label} : {', '.join(_figure(name, value) for name, value, _ in samples)}")

        return close


class auto_timer(marker):
    """A marker with wall and CPU time, CPU use, peak RSS and `settings.global_components`."""

    def __init__(
        self,
        key: str = "",
        add_args: bool = False,
        is_class: bool = False,
        report_at_exit: bool = False,
        mode: str = "defer",
        **options: object,
    ) -> None:
        super().__init__(_timer_components, key, add_args, is_class, report_at_exit, mode, **options)


def _timer_components() -> list[str]:
    return [WALL_CLOCK, "cpu_clock", "cpu_util", "peak_rss", settings.global_components]


def _figure(name: str, value: float) -> str:
    component = catalogue()[name]
    unit, size = component.unit
    return " ".join(filter(None, (component.format(value / size), unit, component.label)))


auto_tuple = marker
