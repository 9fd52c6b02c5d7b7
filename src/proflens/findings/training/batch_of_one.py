"""A model that is called on one sample at a time, though the samples could go in together."""

from collections.abc import Iterator

from proflens.analysis.source.loop_inputs import takes_independent_items
from proflens.analysis.source.statements import statements_of
from proflens.analysis.torch.model_uses import Used, model_uses, running_time
from proflens.findings.rule import Evidence, Rule, Words
from proflens.model.tables import Tables
from proflens.wording import labels, units

_LEAST_CALLS = 200
_LEAST_NS, _LEAST_SHARE = 0.1e9, 0.25  # of the run
_MOST_USES = 32  # of each weight in a call; a long sequence or an image is a batch in itself


class BatchOfOne(Evidence, kw_only=True):
    name: str
    calls: int
    trains: bool


def detect(tables: Tables) -> Iterator[BatchOfOne]:
    for used in model_uses(tables):
        use, module = used
        if use.batch != 1 or use.calls < _LEAST_CALLS or not module.parameters or module.flops is None:
            continue
        time_ns = used.forward_ns + ((module.backward_ns or 0) if use.graph_used else 0)
        share = min(time_ns / running_time(tables, use.process), 1)
        is_small = module.flops <= 2 * _MOST_USES * module.parameters * module.calls
        if is_small and time_ns >= _LEAST_NS and share >= _LEAST_SHARE and _could_be_batched(tables, used):
            yield BatchOfOne(
                name=used.name,
                calls=use.calls,
                trains=bool(use.graph_used),
                file=use.file,
                line=use.line,
                gain=share,
                saves_ns=time_ns,
                time_ns=time_ns,
                module=use.path,
            )


def _could_be_batched(tables: Tables, used: Used) -> bool:
    """A token that is generated, or an agent's move, needs the result before it."""
    use = used.use
    return use.takes_slices or takes_independent_items(
        statements_of(tables).at((use.file or "", use.line or 0))
    )


def describe(found: BatchOfOne) -> Words:
    where = f" at {labels.place(found.file, found.line)}" if found.file else ""
    return Words(
        f"{found.name} is called {found.calls:,} times{where} with a batch of one sample, for "
        f"{units.duration(found.time_ns or 0)} in all.",
        "Raise the batch size, and the learning rate with it."
        if found.trains
        else "Stack the samples and call it once for each batch: so small a call is mostly overhead.",
    )


RULE = Rule(
    id="batch_of_one",
    needs=("model_uses",),
    detect=detect,
    describe=describe,
    checks="use of models",
    explains=("hot_line", "tensor_loop"),
)
