import pytest
from handmade import MS, job, together
from msgspec import structs
from sampled_job import sampled

from proflens.analysis import merge


def line_7(*profiles):
    return next(row for row in merge.merged_lines(together(*profiles))["main"] if row.line == 7)


def test_samples_and_states_add_up():
    row = line_7(sampled(), sampled())
    assert (row.hits, row.samples, row.work_ns, row.self_ns) == (None, 1196, 1196 * MS, 1196 * MS)
    assert row.states == {"python": 296 * MS, "native": 900 * MS}


def test_a_count_of_only_some_processes_is_no_count():
    row = line_7(job(), sampled())
    assert (row.hits, row.time_ns) == (None, 1198 * MS)


@pytest.mark.parametrize("kind", merge.RULES)
def test_every_figure_has_a_rule(kind):
    about = {"process", "id", "parent", "line", "first_line", "last_line", "function_line", "parameters"}
    figures = {
        field.name
        for field in structs.fields(kind)
        if str(field.type).removeprefix("<class '").startswith(("int", "dict", "proflens"))
    }
    assert figures - about == {*merge.TIMES[kind], *merge.RULES[kind]}
