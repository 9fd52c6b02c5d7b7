"""Running one of `doctor`'s checks."""

from proflens.cli import checks, doctor


def verdict_of(subject):
    return doctor.outcome_of(checks.all_checks()[subject])


def expect_broken(subject, words):
    verdict, *details = verdict_of(subject)
    assert verdict == "BROKEN" and words in str(details), (verdict, details)
