"""The result of a recording, or of loading a file."""

import io
from typing import Any, NoReturn

from proflens import reporters
from proflens.base.files import StrPath
from proflens.model.tables import Tables
from proflens.views import document, overview


class Profile:
    """What was measured; immutable. `print()` gives the summary, and a notebook shows the HTML report."""

    __module__ = "proflens"
    __slots__ = ("_tables",)

    _tables: Tables

    def __init__(self, tables: Tables) -> None:
        object.__setattr__(self, "_tables", tables)

    def save(self, path: StrPath) -> None:
        """Writes a file that `load` opens, or the report for `.html`, `.json`, `.csv`, `.md` or `.txt`."""
        reporters.save_profile(self._tables, path)

    def to_dict(self) -> dict[str, Any]:
        """The JSON report."""
        return document.document(self._tables)

    def css(self, selector: str) -> "Profile":
        """A copy in which the modules that match are selected. Reports mark them `*`, and add them up.

        - `Linear`: that class, not its subclasses
        - `#fc`, `#root`, `*`: a name at any depth; the top module; every module
        - `blocks.*.gate`: the end of a path, where `*` stays within one name
        - `A B`, `A > B`, `A + B`, `A ~ B`, `A, B`, `Linear#head`, `:not(A)`, `:nth-child(2n+1)`,
          `:first-child`, `:last-child`: as in CSS
        """
        from proflens.analysis.torch import selectors

        return Profile(selectors.select(self._tables, selector))

    def to_pandas(self, table: str) -> Any:
        """A data frame of one table. See docs/reference/json.md#csv-and-data-frames."""
        from proflens.views import data_frames

        return data_frames.data_frame(self._tables, table)

    def plot(self, view: str = "memory") -> Any:
        """A matplotlib `Figure` of a view of `proflens plot`."""
        from proflens.reporters import plots

        return plots.figure(self._tables, view)

    def memory_curve(
        self,
        time_metric: str = "ms",
        memory_metric: str = "K",
        patch_for_step_plot: bool = True,
        *,
        rank: int | None = None,
    ) -> dict[str, Any]:
        """Time, allocated and reserved memory of each device, in the shape of torch_tb_profiler.

        The three `memory_` methods take times in `us`, `ms` or `s`, and sizes in `B`, `K`, `M` or `G`. Each
        reads one process: the first of `rank`, or of the lowest rank. The other two need a trace, a snapshot
        with a history, or a recording with `timeline`.
        """
        from proflens.views.memory import tensorboard

        return tensorboard.curve(self._tables, time_metric, memory_metric, patch_for_step_plot, rank)

    def memory_events(
        self,
        start_ts: float | None = None,
        end_ts: float | None = None,
        time_metric: str = "ms",
        memory_metric: str = "K",
        *,
        rank: int | None = None,
    ) -> dict[str, Any]:
        """A row for each block. The window is in microseconds, on the clock of the curve's `first_ts`."""
        from proflens.views.memory import tensorboard

        return tensorboard.events(self._tables, start_ts, end_ts, time_metric, memory_metric, rank)

    def memory_stats(
        self,
        start_ts: float | None = None,
        end_ts: float | None = None,
        memory_metric: str = "K",
        *,
        rank: int | None = None,
    ) -> dict[str, Any]:
        """What each operator, or in a recording each call and range, allocated and freed in the window."""
        from proflens.views.memory import tensorboard

        return tensorboard.stats(self._tables, start_ts, end_ts, memory_metric, rank)

    def __str__(self) -> str:
        stream = io.StringIO()
        reporters.write_report(self._tables, stream)
        return stream.getvalue().rstrip("\n")

    def __repr__(self) -> str:
        return f"<Profile: {overview.in_brief(self._tables)}>"

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        """IPython's terminal shows the report, and the brief form inside a container."""
        printer.text(repr(self) if len(printer.stack) > 1 else str(self))

    def _repr_html_(self) -> str:
        from proflens.reporters import html

        return html.inline(self._tables)

    def __reduce__(self) -> tuple[type["Profile"], tuple[Tables]]:
        return Profile, (self._tables,)

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError("a Profile is immutable")

    def __delattr__(self, name: str) -> NoReturn:
        raise AttributeError("a Profile is immutable")
