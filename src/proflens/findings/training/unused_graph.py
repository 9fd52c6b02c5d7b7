"""A model that runs with autograd on, though no backward pass uses what it keeps."""

from collections.abc import Iterator

from proflens.analysis.memory.peaks import peak_of
from proflens.analysis.torch.model_uses import Used, model_uses
from proflens.findings.rule import Evidence, Rule, Words
from proflens.model.tables import Tables
from proflens.wording import labels, units

_LEAST_BYTES, _LEAST_SHARE = 16 * 2**20, 0.1  # of the peak


class UnusedGraph(Evidence, kw_only=True):
    name: str
    calls: int
    graph_bytes: int


def detect(tables: Tables) -> Iterator[UnusedGraph]:
    uses = list(model_uses(tables))
    for used in uses:
        use, device = used.use, used.module.device or "cpu"
        peak = peak_of(tables, use.process, device)
        if (
            use.graph_used is not False
            or not use.graph_bytes
            or not peak
            or not _is_certain(tables, used, uses)
        ):
            continue
        if use.graph_bytes >= max(_LEAST_BYTES, _LEAST_SHARE * peak.bytes):
            yield UnusedGraph(
                name=used.name,
                calls=use.calls,
                graph_bytes=use.graph_bytes,
                file=use.file,
                line=use.line,
                gain=min(use.graph_bytes / peak.bytes, 1),
                bytes=use.graph_bytes,
                saves_bytes=min(use.graph_bytes, peak.bytes),
                module=use.path,
                device=device,
            )


def _is_certain(tables: Tables, used: Used, uses: list[Used]) -> bool:
    use = used.use
    if use.calls == 1 and (use.training or not tables.process(use.process).complete):
        return False  # the recording may have ended before its backward pass
    # Only outputs are watched, and a hook can take what the loss needs from inside the model.
    is_trained_by_output = any(other.module is used.module and other.use.graph_used for other in uses)
    return is_trained_by_output or not used.module.backward_ns


def describe(unused: UnusedGraph) -> Words:
    where = f" at {labels.place(unused.file, unused.line)}" if unused.file else ""
    return Words(
        f"{unused.name} builds an autograd graph{where} that no backward pass uses: "
        f"{units.size(unused.graph_bytes)} of activations a call, in {units.counted(unused.calls, 'call')}.",
        "Call it under `torch.no_grad()` or `torch.inference_mode()`; `eval()` does not stop the graph.",
    )


RULE = Rule(
    id="unused_graph",
    needs=("model_uses", "peaks"),
    detect=detect,
    describe=describe,
    checks="use of models",
    explains=("saving",),
)
