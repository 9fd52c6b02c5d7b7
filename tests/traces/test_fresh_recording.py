"""Traces that torch records here and now, against torch's own figures."""

import pytest
from tracing import operators

import proflens

torch = pytest.importorskip("torch")


def record(path, work, **options):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], **options) as profiler:
        work(profiler)
    profiler.export_chrome_trace(str(path))
    return profiler, proflens.load(path)


@pytest.mark.parametrize("with_stack", [False, True])
@pytest.mark.filterwarnings("ignore:.*[Pp]rofiler")
def test_operators_equal_key_averages(tmp_path, with_stack):
    nn = torch.nn
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Linear(144, 2))
    optimizer = torch.optim.Adam(model.parameters())

    def train(profiler):
        for step, batch in enumerate(torch.utils.data.DataLoader(torch.ones(12, 3, 8, 8), batch_size=4)):
            if step:
                profiler.step()
            with torch.profiler.record_function("forward"):
                loss = model(batch).sum()
            loss.backward()
            optimizer.step()

    schedule = torch.profiler.schedule(wait=0, warmup=0, active=5)
    options = {"profile_memory": True, "with_stack": with_stack, "schedule": schedule}
    profiler, profile = record(tmp_path / "t.json.gz", train, **options)
    ours = operators(profile)
    theirs = {row.key: row for row in profiler.key_averages()}
    assert {name for name in theirs if name.startswith(("aten::", "autograd::"))} <= ours.keys()
    for name, row in ours.items():
        assert row["count"] == theirs[name].count, name
        assert row["self_ns"] == pytest.approx(theirs[name].self_cpu_time_total * 1000, abs=2), name
        assert row["time_ns"] == pytest.approx(theirs[name].cpu_time_total * 1000, abs=2), name
    report = profile.to_dict()
    assert report["notices"] == []
    assert report["steps"]["count"] == 3
    assert [phase for phase, ns in report["steps"]["split"].items() if not ns] == ["communication"]
    assert [call["count"] for call in report["calls"] if call["name"] == "forward"] == [3]


def allocate(profiler):
    with torch.profiler.record_function("outer"), torch.profiler.record_function("inner"):
        kept = torch.ones(1 << 20)
    torch.zeros(1 << 10)
    return kept + 1


def test_blocks_at_the_peak_have_operator_range_and_source(tmp_path):
    _, profile = record(tmp_path / "t.json", allocate, profile_memory=True, with_stack=True)
    peak = profile.to_dict()["memory"]["cpu"]
    first, second = peak["blocks"][:2]
    assert (first["bytes"], first["operator"], first["range"]) == (
        4 << 20,
        "aten::ones (aten::empty)",
        "inner",
    )
    assert (second["bytes"], second["operator"], second["range"]) == (4 << 20, "aten::add", None)
    assert __file__.endswith(first["file"])
    assert first["line"] == allocate.__code__.co_firstlineno  # torch names a frame by its first line
    assert peak["peak"] == peak["earlier"] + sum(block["bytes"] for block in peak["blocks"])
