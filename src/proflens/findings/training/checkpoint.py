"""Checkpoints that are saved too often for what they cost."""

from collections.abc import Iterator

from proflens.analysis.torch.steps import loop_time
from proflens.findings.rule import Evidence, Rule, Words
from proflens.model.tables import Tables
from proflens.wording import units
from proflens.wording.steps import culprit_name

_LEAST_SAVES = 3  # the last one, and the best so far, are no habit
_LEAST_SHARE, _LEAST_NS = 0.1, 0.1e9
# At nearly every step, it is a mistake even if it costs less.
_OFTEN, _LEAST_SHARE_IF_OFTEN = 2, 0.02


class FrequentSaves(Evidence, kw_only=True):
    saves: int
    steps: int
    own_ns: int  # of the process that saves longest
    saver: str | None

    def details(self) -> dict[str, object]:
        return {"saves": self.saves}


def detect(tables: Tables) -> Iterator[FrequentSaves]:
    # Often one rank saves, and the others wait for it.
    steps = max(tables.steps, key=lambda row: (row.outside or {}).get("checkpoint", 0))
    spent, saves = (steps.outside or {}).get("checkpoint", 0), steps.checkpoints or 0
    count = steps.count + (steps.warmup or 0)
    least = _LEAST_SHARE_IF_OFTEN if count <= _OFTEN * saves else _LEAST_SHARE
    if saves < _LEAST_SAVES or spent < max(least * loop_time(steps), _LEAST_NS):
        return
    saver = steps.savers[0] if steps.savers else None
    yield FrequentSaves(
        saves=saves,
        steps=count,
        own_ns=spent,
        saver=culprit_name(saver) if saver else None,
        file=saver.file if saver else None,
        line=saver.line if saver else None,
        gain=spent / loop_time(steps),
        saves_ns=spent,
        time_ns=spent,
    )


def describe(found: FrequentSaves) -> Words:
    where = f", in {found.saver}" if found.saver else ""
    return Words(
        f"Saving checkpoints takes {units.share(found.gain)} of the training loop: {found.saves:,} saves of "
        f"{units.duration(found.own_ns / found.saves)} in {units.counted(found.steps, 'step')}{where}.",
        "Save less often (`save_steps` in Trainer, `every_n_train_steps` in Lightning), save only what is "
        "trained, or save in the background with `torch.distributed.checkpoint.async_save`.",
    )


RULE = Rule(
    id="checkpoint",
    needs=("steps",),
    detect=detect,
    describe=describe,
    checks="checkpoints",
    explains=("hot_line",),
)
