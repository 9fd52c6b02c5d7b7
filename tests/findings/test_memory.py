"""The peak's blocks, savings and growth in programs that use torch."""

import re
import textwrap

import handmade
import pytest
import torch
from memory_programs import SEEDS, check_advice, margin, profile, tagged
from memory_programs import measure as measure
from programs import MIB, WORKLOADS, findings, needs_shared

from proflens.analysis.memory.growth import Judge
from proflens.model.evidence import Growth
from proflens.model.rows import Source
from proflens.recorder.probes.memory_inspector import tensor_layout


@pytest.fixture
def path(tmp_path):
    return tmp_path / "program.py"


@pytest.fixture(autouse=True)
def one_thread():
    """On a busy machine, OpenMP's threads spend their time waiting for each other."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture
def workload(path, monkeypatch):
    def run(name, *arguments, edit=lambda source: source):
        monkeypatch.setattr("sys.argv", [name, *arguments])
        with torch.random.fork_rng():
            return profile(path, edit((WORKLOADS / name).read_text()))

    return run


def smaller(source):
    return source.replace("SHAPE = (256, 256, 128)", "SHAPE = (128, 128, 32)")


@needs_shared
def test_voxel_peak_and_saving(workload, path):
    report, unit = workload("voxel.py", edit=smaller), 2 * MIB
    blocks = [block for block in report["memory"]["cpu"]["blocks"] if block["bytes"] >= unit]
    assert [(b["bytes"] // unit, b["name"], b["dtype"], b["expression"]) for b in blocks] == [
        (6, "deform", "float64", "torch.tile(bend, (1, 1, SHAPE[2], 3))"),
        (6, "temporary", "float64", "deform / spacing"),
        (6, "temporary", "float64", "target + deform / spacing"),
        (6, "temporary", "float64", "target + deform / spacing"),
        (3, "target", "float32", "torch.stack([x, y, z], dim=-1) - start"),
        *[(1, name, "float32", f"{name} + 0.5") for name in "xyz"],
    ]
    assert [block["shape"] for block in blocks] == [[128, 128, 32, 3]] * 5 + [[128, 128, 32]] * 3
    (saving,) = findings(report, "saving")
    assert (saving["edit"], saving["bytes"]) == ("del x, y, z", 3 * unit - margin())
    assert (saving["line"], saving["next_line"]) == (tagged(path, "STACK"), tagged(path, "PEAK"))
    (peak,) = findings(report, "peak")
    assert "float64 temporaries in float32 work" in peak["message"]
    assert "`deform` is float64" in peak["advice"]


@needs_shared
@pytest.mark.parametrize("variant", ["freed", "rewritten"])
def test_voxel_once_fixed(workload, variant):
    report = workload("voxel.py", variant, edit=smaller)
    assert findings(report, "saving") == []
    assert findings(report, "peak")[0]["alarm"] == (variant == "freed")


def saving_cases():
    source = (WORKLOADS / "savings.py").read_text() if WORKLOADS.is_dir() else ""
    return [(name, int(mib)) for name, mib in re.findall(r"^  (\w+) +(\d+)$", source, re.MULTILINE)]


@pytest.mark.parametrize(("case", "mib"), saving_cases())
def test_savings(workload, case, mib):
    promised = max(
        (finding["bytes"] for finding in findings(workload("savings.py", case), "saving")), default=0
    )
    assert promised <= mib * MIB
    assert promised + margin() >= mib * MIB - 128 * 1024 or case == "dead_graph"


@pytest.mark.parametrize("seeds", SEEDS, ids=str)
def test_advice_on_random_programs_saves_what_it_promises(tmp_path, seeds, unhurried):
    check_advice(tmp_path, seeds, "torch")


SPIKE = "import numpy, torch\nkept = [{0}]\na = {1}\ntorch.ones(2**23).sum()\nresult = len(kept)\n"


@pytest.mark.parametrize(
    ("owner", "borrower"),
    [
        ("numpy.ones(2**21)", "torch.from_numpy(kept[0])"),
        ("[[torch.ones(2**22)]]", "torch.from_dlpack(kept[0][0][0])"),
        ("[[torch.ones(2**22)]]", "kept[0][0][0].numpy()"),
        ("[[torch.ones(2**22)]]", "torch._lazy_clone(kept[0][0][0])"),
    ],
)
def test_borrowed_memory_is_no_saving(path, owner, borrower):
    assert findings(profile(path, SPIKE.format(owner, borrower)), "saving") == []


def test_unknown_counts_give_a_notice_and_no_advice(path, monkeypatch):
    source = SPIKE.format("", "torch.ones(2**22)")
    assert findings(profile(path, source), "saving")
    monkeypatch.setattr(tensor_layout, "_counts_right", lambda torch: False)
    assert not tensor_layout.learn(torch)
    report = profile(path, source)
    assert "a" in [block["name"] for block in report["memory"]["cpu"]["blocks"]]
    assert findings(report, "saving") == []
    assert any("No savings are offered for tensors" in notice for notice in report["notices"])


def test_looks_go_unnoticed_by_modes_subclasses_and_checkpoints(path):
    source = """
        import torch
        from torch.overrides import TorchFunctionMode
        from torch.utils._python_dispatch import TorchDispatchMode
        from torch.utils.checkpoint import checkpoint
        seen = []
        class Functions(TorchFunctionMode):
            def __torch_function__(self, function, types, args=(), kwargs=None):
                seen.append(function.__name__)
                return function(*args, **(kwargs or {}))
        class Operators(TorchDispatchMode):
            def __torch_dispatch__(self, function, types, args=(), kwargs=None):
                seen.append(str(function))
                return function(*args, **(kwargs or {}))
        def layer(x):
            seen.append("layer")
            return x.sin().exp()
        def main():
            odd = [torch.eye(4).to_sparse(), torch.ones(3, device="meta"), torch.ones(2**16).to_mkldnn()]
            kept, weight = [], torch.ones(2**18, requires_grad=True)
            with Functions(), Operators():
                for _ in range(10):
                    kept.append(checkpoint(layer, weight * 2, use_reentrant=False).sum())
        main()
        result = seen
        """
    plain = {}
    exec(textwrap.dedent(source), plain)
    report = profile(path, source)
    assert (report["result"], report["notices"]) == (plain["result"], [])


def test_weights_are_named_by_their_path(path):
    source = """
        import torch
        model = torch.nn.ModuleDict({"body": torch.nn.Sequential(torch.nn.Linear(1024, 512))})
        with torch.inference_mode():
            model.body(torch.ones(2048, 1024))
        """
    blocks = profile(path, source)["memory"]["cpu"]["blocks"]
    (weight,) = [block for block in blocks if block["bytes"] == 2 * MIB]
    assert (weight["name"], weight["shape"]) == ("model.body[0].weight", [512, 1024])


@needs_shared
@pytest.mark.parametrize(
    ("name", "mib", "way"),
    [
        ("leak_total.py", 1.5, "total.grad_fn > "),
        ("leak_numpy.py", 2, "log.rows[*]"),
        ("leak_graph_only.py", None, "total.grad_fn"),
    ],
)
def test_leaks(workload, path, name, mib, way):
    (finding,) = findings(workload(name), "growth")
    assert (finding["line"], finding["steps"]) == (tagged(path, "LEAK"), 40)
    assert finding["path"].startswith(way)
    assert finding["bytes"] == pytest.approx(mib * MIB, rel=0.01) if mib else finding["bytes"] < 64 * 1024


@needs_shared
def test_a_hidden_holder_is_said_to_be_unknown(workload, path):
    (finding,) = findings(workload("leak_hidden.py"), "growth")
    assert (finding["line"], finding["bytes"]) == (tagged(path, "ALLOC"), MIB)
    assert "holder was not found" in finding["message"]


@needs_shared
def test_the_leak_in_a_training_run(sandbox):
    source = (WORKLOADS / "train.py").read_text()
    report, program = sandbox.run(source.replace("ms=60", "ms=0")), sandbox.folder / "program.py"
    (finding,) = findings(report, "growth")
    assert (finding["line"], finding["bytes"], finding["steps"]) == (tagged(program, "LEAK"), 2 * MIB, 10)
    assert finding["allocations"][0]["line"] == tagged(program, "STASH")
    assert finding["path"] == "history[*].grad_fn > GateFnBackward > ctx.stash"


TRAINING = """
import torch
from torch import nn
class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(192, 192)
    def forward(self, x):
        return x + self.linear(x).relu()
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList()
        for _ in range(12):
            self.blocks.append(Block())
    def forward(self, x):
        for block in self.blocks:
            x = block(x)
        return x
def main():
    net, log, total = Net(), {{"loss": []}}, 0
    optimizer = torch.optim.SGD(net.parameters(), 1e-6, momentum=0.9)
    for step in range({steps}):
        out = net(torch.ones(200 + step * 37 % 50, 192))
        loss = out.mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        {last}  # LEAK
main()
"""


@pytest.mark.parametrize("steps", [1, 2, 3, 5, 20])
def test_healthy_training(path, steps):
    source = TRAINING.format(steps=steps, last="log['loss'].append(loss.item())")
    assert findings(profile(path, source), "growth") == []


@pytest.mark.parametrize(
    ("last", "holder"),
    [
        ("log['loss'].append(loss)", "log['loss']"),
        ("total = total + loss", "total"),
        ("total = 0.9 * total + 0.1 * loss", "total"),
        ("log[step] = out.detach()[0]", "log"),
    ],
)
def test_leaks_in_training(path, last, holder):
    (finding,) = findings(profile(path, TRAINING.format(steps=20, last=last)), "growth")
    assert (finding["holder"], finding["line"], finding["steps"]) == (holder, tagged(path, "LEAK"), 20)


@pytest.mark.parametrize(("holder", "line", "count"), [("x", 18, 0), ("log['loss']", 29, 1)])
def test_a_graph_that_grows_within_one_forward_is_no_leak(holder, line, count):
    """A search that falls inside a step can take the activation for the holder."""
    place = {"loop": ("job.py", 9), "loop_kind": "call", "retained": ("job.py", line)}
    held = {"variable": holder.split("[")[0], "holder": holder, "graph": True}
    growth = Growth(process=0, device="cpu", signal="small", steps=240, bytes=2698, **place, **held)
    source = TRAINING.format(steps=20, last="log['loss'].append(loss)")
    assert source.split("\n")[line - 1].strip().startswith(holder)
    tables = handmade.built(growth, Source(file="job.py", text=source))
    assert len(Judge(tables).growths()) == count


def test_a_leak_is_traced_though_the_first_step_looked_like_many(path):
    source = """
        import torch
        class Samples:
            def __getitem__(self, index):
                return torch.ones(16, 64)
        def batches():
            for _ in range(20):
                yield torch.stack([Samples()[index] for index in range(32)])
        weight, total = torch.ones(64, requires_grad=True), 0.0
        for batch in batches():
            loss = torch.stack([row / row.norm() for row in (batch * weight).flatten(0, 1)[:256]]).mean()
            loss.backward()
            total += loss  # LEAK
    """
    (finding,) = findings(profile(path, source), "growth")
    assert (finding["holder"], finding["line"]) == ("total", tagged(path, "LEAK"))


def test_a_loss_from_one_line_is_traced_through_its_graph(path):
    source = """
        import torch
        model, losses = torch.nn.Linear(256, 256), []
        for _ in range(30):
            loss = model(torch.randn(512, 256)).square().mean()
            losses.append(loss)
        mean = sum(losses) / 30
        """
    (finding,) = findings(profile(path, source), "growth")
    assert finding["path"].startswith("losses[*].grad_fn > ")
    assert finding["alarm"] and ".item()" in finding["advice"]


def test_a_graph_that_is_built_for_one_backward_pass_is_no_growth(path):
    source = """
        import torch
        state = weight = torch.ones(2**16, requires_grad=True)
        for _ in range(30):
            state = (state * weight).tanh()
        state.sum().backward()
        """
    assert findings(profile(path, source), "growth") == []


@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e5m2", "float8_e4m3fnuz", "uint64"])
def test_a_temporary_has_torchs_name_for_its_dtype(path, dtype):
    report = profile(path, f"import torch\nsize = torch.empty(3, 2**20, dtype=torch.{dtype}).numel()")
    block = report["memory"]["cpu"]["blocks"][0]
    assert (block["dtype"], block["shape"]) == (dtype, [3, 2**20])
