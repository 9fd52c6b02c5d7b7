"""A model that computes in float64, as it does when it was cast to match numpy's data."""

from collections.abc import Iterator

from proflens.analysis.torch.model_uses import model_uses, running_time
from proflens.analysis.torch.modules import host_time
from proflens.findings.rule import Evidence, Rule, Words
from proflens.model.tables import Tables
from proflens.wording import units

_LEAST_NS, _LEAST_SHARE = 0.1e9, 0.25  # of the run
_LEAST_FLOPS = 2_000_000  # of a call; a smaller one goes to Python and the dispatcher, whatever its type
_FASTER = 2  # at the least; most GPUs gain far more


class Float64Model(Evidence, kw_only=True):
    name: str
    share: float


def detect(tables: Tables) -> Iterator[Float64Model]:
    # Whoever has made float64 torch's default wants it.
    wide = {u.name: u for u in model_uses(tables) if u.use.dtype == "float64" and not u.use.dtype_is_default}
    for name, (use, module) in wide.items():
        time_ns = module.gpu_time_ns or host_time(module) or 0
        share = min(time_ns / running_time(tables, use.process), 1)
        is_large = module.flops is None or module.flops >= _LEAST_FLOPS * module.calls
        if is_large and time_ns >= _LEAST_NS and share >= _LEAST_SHARE:
            yield Float64Model(
                name=name,
                share=share,
                file=use.file,
                line=use.line,
                gain=share / _FASTER,
                saves_ns=time_ns // _FASTER if module.device in (None, "cpu") else None,
                time_ns=time_ns,
                module=use.path,
            )


def describe(model: Float64Model) -> Words:
    return Words(
        f"{model.name} computes in float64, for {units.duration(model.time_ns or 0)} "
        f"({units.share(model.share)} of the run after imports).",
        "Unless it needs the precision, use float32, which halves its memory and about halves its time: call "
        "`.float()` on the model and on its data. numpy makes float64 by default.",
    )


RULE = Rule(
    id="float64_model",
    needs=("model_uses",),
    detect=detect,
    describe=describe,
    checks="use of models",
    explains=("hot_line",),
)
