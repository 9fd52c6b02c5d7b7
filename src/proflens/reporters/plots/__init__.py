"""Views drawn with matplotlib. A plot is a module with `draw(tables, figure)`.

Plots open no window, leave pyplot alone, and keep text as text in SVG and PDF. Lines are those of the busiest
role, and modules those of the main processes if they have any. Without times, calls are as wide as their
bytes.
"""

import importlib
import io
import os
import warnings
from collections.abc import Callable
from typing import Any

from proflens.base.errors import ProflensError
from proflens.base.files import StrPath, replace_whole
from proflens.model.tables import Tables

PLOTS = {
    "memory": "resident memory by holder, and each device's requests, over time",
    "lines": "the lines that take the most time or memory",
    "calls": "the call tree, as wide as its time",
    "modules": "each torch module, forward and backward",
    "operators": "the slowest operators and kernels",
    "ranks": "each rank's work, waiting and memory",
}

_FORMATS = ("png", "svg", "pdf")
_STYLE = {
    "font.size": 9,
    "axes.titlesize": 9.5,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "xtick.major.width": 0.6,
    "ytick.major.width": 0.6,
    "legend.frameon": False,
    "text.parse_math": False,  # a name with dollar signs stays a name
    "text.usetex": False,
}
_SAVING = {"pdf.fonttype": 42, "svg.fonttype": "none"}  # publishers refuse Type 3 fonts; text stays text


def figure(tables: Tables, view: str) -> Any:
    if view not in PLOTS:
        raise ProflensError(f"unknown plot {view!r}; choose from {', '.join(PLOTS)}")
    return drawn_by(lambda drawn: importlib.import_module(f"{__name__}.{view}").draw(tables, drawn))


def drawn_by(draw: Callable[[Any], object]) -> Any:
    """A new figure in the house style. Only inside `draw` may matplotlib be imported."""
    try:
        import matplotlib
    except ImportError:
        raise ProflensError("plots need matplotlib: pip install matplotlib") from None
    from proflens.reporters.plots.canvas import Figure

    with matplotlib.rc_context(_STYLE):
        drawn = Figure(layout="constrained")
        draw(drawn)
    return drawn


def image_format(path: StrPath) -> str:
    extension = os.path.splitext(path)[1][1:].lower()
    if extension not in _FORMATS:
        raise ProflensError(
            f"cannot tell the image format of {os.fspath(path)}: end it with .png, .svg or .pdf"
        )
    return extension


def rendered(drawn: Any, format: str, dpi: int) -> bytes:
    import matplotlib

    image = io.BytesIO()  # the PDF writer seeks, which a pipe cannot
    with matplotlib.rc_context(_STYLE | _SAVING), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        drawn.savefig(image, format=format, dpi=dpi)
    return image.getvalue()


def save(drawn: Any, path: StrPath) -> None:
    image = rendered(drawn, image_format(path), dpi=300)
    with replace_whole(path) as stream:
        stream.write(image)
