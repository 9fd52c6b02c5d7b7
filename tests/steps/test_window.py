"""`--steps`, and the steps of a job that hangs, through the command line."""

import pytest
from running import killed_once

from proflens import ProflensError
from proflens.recorder.request import Request

# The sleep gives the worker time to follow into the window.
PROGRAM = """
    import time, torch
    from torch.utils.data import DataLoader

    def before(): pass
    def inside(): pass
    def after(): pass
    def load(): pass

    class Rows(torch.utils.data.Dataset):
        def __len__(self): return 24
        def __getitem__(self, index):
            load()
            return torch.ones(4)

    model = torch.nn.Linear(4, 4)
    optimizer = torch.optim.SGD(model.parameters())
    for number, batch in enumerate(DataLoader(Rows(), num_workers=1)):
        (before if number < 6 else inside if number < 16 else after)()
        time.sleep(0.5 * (number == 6))
        model(batch).sum().backward()
        if number % 2:
            optimizer.step()
    print("done")
"""


@pytest.mark.long
def test_the_report_covers_exactly_the_window_also_with_accumulation_and_a_worker(sandbox):
    report = sandbox.run(PROGRAM, "--steps", "3:8", "--measure=exact")
    steps = report["steps"]
    assert (steps["count"], steps["warmup"], steps["samples"]) == (5, 0, 10)
    assert sorted(row["step"] for row in steps["slowest"]) == [3, 4, 5, 6, 7]
    calls = {(row["role"], row["name"]): row["calls"] for row in report["functions"]}
    assert calls["main", "inside"] == 10 and not {("main", "before"), ("main", "after")} & calls.keys()
    assert 0 < calls["worker", "load"] < 24
    assert [row["calls"] for row in report["modules"]] == [10]
    assert report["complete"] and [process["window"] for process in report["processes"]] == [[3, 8]] * 2


def test_a_window_that_is_never_reached_leaves_a_message_and_a_profile(sandbox):
    sandbox.write("program.py", "import time\ntime.sleep(0.1)")
    result = sandbox.proflens("run", "-q", "--steps", "5:6", "--measure=exact", "program.py")
    assert "never reached --steps 5:6" in result.stderr
    report = sandbox.report("program.proflens")
    assert report["lines"] and any("not reached step 5" in notice for notice in report["notices"])


@pytest.mark.parametrize("text", ["5", "5:5", "9:3", "3:", "-1:4", "a:b", "1:2:3", "", "1:" + "9" * 30])
def test_a_bad_window_is_refused(text):

    with pytest.raises(ProflensError, match="as in 100:110"):
        Request(steps=text)


def test_a_job_that_hangs_has_all_its_steps_and_module_calls(sandbox):
    source = """
        import os, threading, torch
        model = torch.nn.Sequential(torch.nn.Linear(4, 4))
        for _ in range(50):
            model(torch.ones(4)).sum().backward()
        print(os.getpid(), flush=True)
        threading.Event().wait()
    """
    report = killed_once(sandbox, source, lambda report: report["outside_modules"][:1] and is_whole(report))
    assert is_whole(report) and [row["calls"] for row in report["modules"]] == [50, 50]


def is_whole(report):
    steps = report["steps"] or {"count": 0, "warmup": 0}
    return steps["count"] + steps["warmup"] == report["outside_modules"][0]["backward_passes"] == 50
