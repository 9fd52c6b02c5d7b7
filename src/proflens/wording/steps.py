"""Words for what a training loop spends its time on."""

from proflens.model.steps import Culprit
from proflens.wording import labels

OUTSIDE_NAMES = {"evaluation": "evaluation", "checkpoint": "saving checkpoints", "compile": "compiling"}


def culprit_name(culprit: Culprit) -> str:
    name, place = labels.function_name(culprit.name), labels.place(culprit.file, culprit.line)
    if place and name == "<module>":
        return place
    return f"{name} ({place})" if place else name
