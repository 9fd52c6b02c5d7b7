"""Runs rules, merges what they found about one cause, and ranks the causes."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from msgspec import structs

from proflens.findings.rule import Evidence, Rule
from proflens.model.findings import Finding, Subject
from proflens.model.tables import Tables


class _Found(NamedTuple):
    rule: Rule[Any]
    evidence: Evidence


def applicable(rules: Iterable[Rule[Any]], tables: Tables) -> list[Rule[Any]]:
    return [rule for rule in rules if all(getattr(tables, table) for table in rule.needs)]


def diagnose(rules: Iterable[Rule[Any]], tables: Tables) -> list[Finding]:
    """Alarms first, and then by what can be gained; ties keep the order of the rules.

    A symptom is no alarm. It follows its cause's fix, so the cause ranks at least as high as it would have.
    """
    found = [_Found(rule, seen) for rule in applicable(rules, tables) for seen in rule.detect(tables)]
    roots = _root_causes(found)
    gains = [evidence.gain for _, evidence in found]
    for (_, evidence), root in zip(found, roots, strict=True):
        if evidence.alarm:
            gains[root] = max(gains[root], evidence.gain)
    findings = [
        _finding(found[n], gains[n], found[root].rule.id if root != n else None)
        for n, root in enumerate(roots)
    ]
    return sorted(findings, key=lambda finding: (not finding.alarm, -finding.gain))


def _root_causes(found: Sequence[_Found]) -> list[int]:
    """For each, the index of the alarm that explains it in the end, which may be its own."""
    roots = list(range(len(found)))
    for cause in sorted(roots, key=lambda n: -found[n].evidence.gain):
        for n, other in enumerate(found):
            if roots[n] == n and roots[cause] != n and _explains(found[cause], other):
                roots = [roots[cause] if root == n else root for root in roots]
    return roots


def _explains(cause: _Found, symptom: _Found) -> bool:
    rule, evidence = cause
    if not evidence.alarm:
        return False
    if symptom.rule.id in rule.explains_anywhere:
        return True
    place = symptom.evidence.file, symptom.evidence.line
    is_there = None not in place and place in ((evidence.file, evidence.line), *evidence.victims)
    return is_there and symptom.rule.id in rule.explains


def _finding(found: _Found, gain: float, caused_by: str | None) -> Finding:
    rule, evidence = found
    subject = {field.name: getattr(evidence, field.name) for field in structs.fields(Subject)}
    subject.update(gain=gain, alarm=evidence.alarm and not caused_by)
    return Finding(
        kind=rule.id,
        **rule.describe(evidence)._asdict(),
        **subject,
        caused_by=caused_by,
        details=evidence.details(),
    )
