"""Ranking and merging, with rules that report what they are given."""

from proflens.findings import checked, engine, rules
from proflens.findings.rule import Evidence, Rule, Words
from proflens.model.tables import Tables


def rule(id, *evidence, needs=(), **relations):
    return Rule(id=id, needs=needs, detect=lambda _: evidence, describe=lambda _: Words(id), **relations)


def at(line, gain, **more):
    return Evidence(file="job.py", line=line, gain=gain, **more)


def ranking(*given):
    return [(found.kind, found.alarm, found.caused_by) for found in engine.diagnose(given, Tables())]


def test_alarms_come_first_and_then_the_larger_gain():
    found = ranking(rule("fact", at(1, 0.9, alarm=False)), rule("small", at(2, 0.1)), rule("big", at(3, 0.5)))
    assert [kind for kind, *_ in found] == ["big", "small", "fact"]


def test_a_rule_without_its_tables_does_not_run():
    assert ranking(rule("any", at(1, 0.5), needs=("steps",))) == []
    assert checked(Tables()) == []


def test_a_cause_takes_the_rank_of_its_symptom():
    cause = rule("cause", at(1, 0.1, victims=(("job.py", 2),)), explains=("symptom",))
    assert ranking(rule("symptom", at(2, 0.9), at(4, 0.2)), rule("other", at(2, 0.5)), cause) == [
        ("cause", True, None),
        ("other", True, None),
        ("symptom", True, None),
        ("symptom", False, "cause"),
    ]


def test_a_chain_ends_at_its_first_cause():
    first, second = rule("a", at(1, 0.1), explains_anywhere=("b",)), rule("b", at(2, 0.5), explains=("c",))
    assert ranking(rule("c", at(2, 0.9)), second, first) == [
        ("a", True, None),
        ("c", False, "a"),
        ("b", False, "a"),
    ]


def test_rules_that_explain_each_other_leave_one_alarm():
    found = ranking(rule("a", at(1, 0.1), explains=("b",)), rule("b", at(1, 0.5), explains=("a",)))
    assert found == [("b", True, None), ("a", False, "b")]


def test_only_an_alarm_with_a_line_explains_by_line():
    fact = rule("fact", at(1, 0.1, alarm=False), explains=("b",))
    nowhere = rule("nowhere", Evidence(gain=0.1), explains=("b",))
    assert not any(cause for *_, cause in ranking(fact, nowhere, rule("b", at(1, 0.5), Evidence())))


def test_rules_name_only_tables_and_rules_that_exist():
    ids = [found.id for found in rules()]
    for found in rules():
        assert set(found.needs) <= Tables.__dataclass_fields__.keys()
        assert {*found.explains, *found.explains_anywhere} <= set(ids)
