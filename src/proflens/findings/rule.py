"""What a rule is made of: `detect` reads analyses and yields evidence, and `describe` words it.

A message and its advice have at most two sentences each. A rule that needs whole source files must store its
verdict before `analysis/privacy.py` trims them.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from proflens.analysis.time.stacks import Place
from proflens.model.findings import Subject
from proflens.model.tables import Tables


class Evidence(Subject, kw_only=True):
    """A rule's subclass adds the figures that its wording needs."""

    victims: tuple[Place, ...] = ()  # other lines that look slow or large only because of this

    def details(self) -> dict[str, object]:
        """More keys for the JSON report. They are public, so `views.findings.records` describes them."""
        return {}


class Words(NamedTuple):
    message: str  # what is wrong, where, and the figures that show it
    advice: str | None = None  # what to do
    quotes: tuple[str, ...] = ()  # the code in the message, each piece put there by `labels.quoted`


_Evidence = TypeVar("_Evidence", bound=Evidence)


@dataclass(frozen=True, kw_only=True)
class Rule(Generic[_Evidence]):
    id: str  # the `kind` of its findings
    needs: tuple[str, ...]  # fields of `Tables`; the rule runs only if each has rows
    detect: Callable[[Tables], Iterable[_Evidence]]
    describe: Callable[[_Evidence], Words]
    checks: str | None = None  # its topic in the list of what was checked; rules can share one
    # The ids of rules whose findings are only symptoms of this one's alarm: those on its line or on one of
    # its `victims`, and those on any line.
    explains: tuple[str, ...] = ()
    explains_anywhere: tuple[str, ...] = ()
