"""The globals in which libraries keep what a program hands them, the calls that add to each, and the cure."""

from typing import NamedTuple

from proflens.model.evidence import Growth


class Registry(NamedTuple):
    calls: tuple[str, ...]
    advice: str


# By a part of the holder's path, or the class that it begins at.
_REGISTRIES = {
    "Gcf.figs": Registry(
        ("figure", "subplots", "subplot_mosaic", "plot", "hist", "matshow"),
        "pyplot keeps every figure until it is closed: call `plt.close(figure)` after saving it.",
    ),
    ".loggerDict": Registry(
        ("getLogger", "getChild"),
        "A logger is never freed: use one for each module, and pass what varies in `extra`.",
    ),
    "linecache.cache": Registry((), "Call `linecache.clearcache()` now and then."),
    "finalize._registry": Registry(
        ("finalize",), "A finalizer's arguments must not refer to its object, or that is never freed."
    ),
    "EvalLoopContainer": Registry(
        (),
        "Trainer keeps every batch's logits for `compute_metrics`: shrink them with "
        "`preprocess_logits_for_metrics`, or set `batch_eval_metrics`.",
    ),
}


def registry_of(growth: Growth) -> Registry | None:
    holder = f"{growth.holder} {growth.owner}"
    return next((registry for part, registry in _REGISTRIES.items() if part in holder), None)
