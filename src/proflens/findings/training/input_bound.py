"""Steps that wait for their input, and the line that makes the input slow."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from proflens.analysis.time.causes import below, hottest_line_under
from proflens.analysis.time.trees import Node
from proflens.analysis.torch.overlap import exposed_input_share
from proflens.analysis.torch.steps import merged_steps
from proflens.findings.rule import Evidence, Rule, Words
from proflens.model.rows import BLOCKED, Call
from proflens.model.steps import Culprit, Steps
from proflens.model.tables import Tables
from proflens.wording import labels, units

_FETCHES = ("_MapDatasetFetcher.fetch", "_IterableDatasetFetcher.fetch")
# Any loader takes a moment for each batch, which is no fault beside a tiny model. One of these must hold:
# the least share of a step, time in each, and time in all.
_THRESHOLDS = ((0.2, 5e6, 0.15e9), (0.5, 1e6, 2e9))
_CAUSE_SHARE = 0.25  # of the time spent loading
_OTHER_WAIT_SHARE = 0.25  # of the wait for input


class InputBound(Evidence, kw_only=True):
    step_ns: float  # the wait in one step
    in_workers: bool
    is_transfer: bool = False  # the workers load quickly, but their batches are slow to arrive
    cause: str | None = None
    cause_share: float = 0  # of the loading
    saw_loading: bool = False
    has_no_workers: bool = False
    other_wait: str | None = None  # where a step also waits, perhaps for work that overlaps the loading
    other_wait_ns: float = 0


def detect(tables: Tables) -> Iterator[InputBound]:
    steps = merged_steps(tables)
    if not steps or not steps.time_ns:
        return
    exposed = exposed_input_share(tables)
    waited = round(steps.split["input"] * exposed)
    if not _is_bound(steps, len(tables.steps), waited):
        return
    found = below(tables, is_fetch)
    tops = [node for node, is_top in found if is_top]
    loading = sum(node.call.time_ns or 0 for node in tops)
    in_workers = any(node.role == "worker" for node in tops)
    # One long wait may be a stall, or the only burst of a short run whose workers never rest.
    workers = sum(process.role == "worker" for process in tables.processes)
    never_rest = in_workers and loading / max(workers, 2) >= steps.time_ns / len(tables.steps)
    usual = waited if never_rest else exposed * sum(row.usual("input") for row in tables.steps)
    if not _is_bound(steps, len(tables.steps), usual):
        return
    bound = InputBound(
        step_ns=waited / steps.count,
        in_workers=in_workers,
        gain=waited / steps.time_ns,
        saves_ns=waited // len(tables.steps),
        time_ns=waited,
    )
    if not tables.gpu_input_waits and (other := _other_wait(tables, steps, waited)):
        place = f"{other.name} ({labels.place(other.file, other.line)})"
        bound = replace(bound, other_wait=place, other_wait_ns=other.time_ns / steps.count, saves_ns=None)
    if in_workers and loading < waited / 2:
        if _is_bound(steps, len(tables.steps), usual, _THRESHOLDS[1:]):  # a busy machine does this too
            yield replace(bound, is_transfer=True)
        return
    loading = loading or waited  # `max_depth` can cut the loader's calls off, but not its samples
    if cause := _cause(tables, [node for node, _ in found], loading):
        name, file, line, ns = cause
        bound = replace(bound, cause=name, cause_share=min(ns / loading, 1), file=file, line=line)
    alone = bool(tops) or any("_SingleProcessDataLoaderIter" in call.name for call in tables.calls)
    yield replace(bound, saw_loading=bool(tops), has_no_workers=alone and not in_workers)


def _other_wait(tables: Tables, steps: Steps, waited: int) -> Culprit | None:
    """A device that we cannot see may work during the loading. The host then waits for it in each step."""
    for culprit in steps.other:
        lines = [line for line in tables.lines if (line.file, line.line) == (culprit.file, culprit.line)]
        blocked = sum(line.states.get(state, 0) for line in lines for state in BLOCKED)
        if culprit.time_ns >= _OTHER_WAIT_SHARE * waited and blocked >= culprit.time_ns / 2:
            return culprit
    return None


def is_fetch(name: str) -> bool:
    return name in _FETCHES


def _is_bound(
    steps: Steps, processes: int, waited: float, thresholds: Sequence[tuple[float, ...]] = _THRESHOLDS
) -> bool:
    whole = steps.time_ns - steps.split["input"] + waited
    return any(
        waited >= max(share * whole, each * steps.count, in_all * processes)
        for share, each, in_all in thresholds
    )


def _cause(tables: Tables, nodes: list[Node], loading: int) -> tuple[str, str | None, int | None, int] | None:
    """The user's line; failing that, a library's transform, or else its function."""
    least = max(_CAUSE_SHARE * loading, 1)
    if (hottest := hottest_line_under(tables, is_fetch)) and hottest[1] >= least:
        line, ns = hottest
        name = f"{labels.function_name(line.function)} ({labels.place(line.file, line.line)})"
        return name, line.file, line.line, ns
    if (call := _slowest_transform(nodes)) and (call.time_ns or 0) >= least:
        return call.name.rpartition(".")[0], call.file, call.line, call.time_ns or 0
    call = max((node.call for node in nodes), key=lambda call: call.self_ns or 0, default=None)
    if call and call.self_ns and call.self_ns >= least:
        return f"{call.name} ({labels.place(call.file, call.line)})", call.file, call.line, call.self_ns
    return None


def _slowest_transform(nodes: list[Node]) -> Call | None:
    """The links of a chain are callable objects that one frame calls. The user knows them by their class."""
    chains = defaultdict(list)
    for node in nodes:
        if node.call.name.endswith((".__call__", ".forward")):
            chains[node.parent].append(node.call)
    links = (call for chain in chains.values() if len(chain) > 1 for call in chain)
    return max(links, key=lambda call: call.time_ns or 0, default=None)


def describe(bound: InputBound) -> Words:
    words = _describe_loading(bound)
    if not bound.other_wait:
        return words
    return Words(
        f"{words.message} It also waits {units.duration(bound.other_wait_ns)} in {bound.other_wait}.",
        "If that is for a device which works meanwhile, the device is the limit, and quicker loading gains "
        f"nothing. If not: {words.advice}",
    )


def _describe_loading(bound: InputBound) -> Words:
    message = (
        f"A step waits {units.duration(bound.step_ns)} for input, {units.share(bound.gain)} of its time."
    )
    if bound.is_transfer:
        return Words(
            f"{message} The workers load quickly; the time goes to starting them and to passing batches on.",
            "Set `persistent_workers=True`, or load in the main process with `num_workers=0`.",
        )
    more = "load in parallel with `num_workers`" if bound.has_no_workers else "raise `num_workers`"
    if bound.cause:
        whose = "the workers' loading" if bound.in_workers else "loading"
        return Words(
            f"{message} {units.share(bound.cause_share)} of {whose} is in {bound.cause}.",
            f"Speed that up, cache its result, or {more}.",
        )
    unseen = "" if bound.saw_loading else " `proflens run` with its default measures names the slow line."
    return Words(message, f"{more[0].upper()}{more[1:]}, or prepare the data beforehand.{unseen}")


RULE = Rule(id="input_bound", needs=("steps",), detect=detect, describe=describe, checks="data loading")
