"""torch.compile's own work in the call tree."""

import torch

import proflens


def test_a_compilation_is_one_node_and_the_report_names_it():
    torch.compiler.reset()
    compiled = torch.compile(lambda x: x.sin() + 1, backend="eager")
    with proflens.record("time") as run:
        compiled(torch.ones(2))
    calls = run.profile.to_dict()["calls"]
    entries = {row["id"] for row in calls if row["name"] == "CatchErrorsWrapper.__call__"}
    assert entries and not entries & {row["parent"] for row in calls}
    assert "`torch.compile` compiling" in " ".join(str(run.profile).split())
