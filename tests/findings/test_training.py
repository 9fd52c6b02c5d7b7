"""Faults of training and inference, each beside its healthy near-twins.

They are recorded in this process, since importing torch takes longer than any of them.
"""

import json

import pytest
import torch
from handmade import FILE, built, line
from programs import MIB, MS, findings, source_of
from torch import nn
from torch.utils.checkpoint import checkpoint
from twins import alarms

import proflens
from proflens.analysis.source.loop_inputs import takes_independent_items
from proflens.analysis.source.statements import Statements
from proflens.findings import ranked
from proflens.findings.training import activations, batch_of_one, float64_model, tensor_loop
from proflens.model.activity import OperatorPlace
from proflens.model.steps import Steps


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    """One thread, and faults that are a tenth as long or large as those worth reporting."""
    for rule in (batch_of_one, float64_model, tensor_loop):
        monkeypatch.setattr(rule, "_LEAST_NS", rule._LEAST_NS / 10)
    monkeypatch.setattr(activations, "_LEAST_BYTES", activations._LEAST_BYTES / 10)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def found(kind, work, *arguments):
    with proflens.record() as run:
        work(*arguments)
    return [finding for finding in alarms(run.profile.to_dict()) if finding["kind"] == kind]


def is_at_cause(finding):
    return "# CAUSE" in source_of(finding | {"source": "..."})


def stack(width, layers):
    return nn.Sequential(*[m for _ in range(layers) for m in (nn.Linear(width, width), nn.ReLU())])


ROWS = torch.ones(32768, 16)  # 2 MiB


def infer(has_graph):
    model = stack(16, 10).eval()
    for _ in range(3):
        with torch.set_grad_enabled(has_graph):
            model(ROWS).argmax(-1)  # CAUSE


def validate(has_graph):
    model = stack(16, 10)
    for _ in range(3):
        model(ROWS[:64]).sum().backward()
        with torch.set_grad_enabled(has_graph):
            _loss = model(ROWS).sum()  # CAUSE


def distil(has_graph):
    teacher, student = stack(16, 10), nn.Linear(16, 16)
    for _ in range(3):
        with torch.set_grad_enabled(has_graph):
            target = teacher(ROWS).detach()  # CAUSE
        (student(ROWS) - target).sum().backward()


@pytest.mark.parametrize("work", [infer, validate, distil])
def test_a_graph_that_no_backward_pass_uses(work):
    (finding,) = found("unused_graph", work, True)
    assert is_at_cause(finding)
    assert finding["bytes"] == 22 * MIB  # the input, and each layer's output
    assert found("unused_graph", work, False) == []


def test_a_graph_is_used_if_a_hook_takes_from_it_or_the_recording_ends_before_its_pass():
    model, taken = stack(16, 10).eval(), []
    model[-3].register_forward_hook(lambda _, inputs, output: taken.append(output))

    def by_hook():
        for _ in range(3):
            model(ROWS)
            taken.pop().sum().backward()

    assert found("unused_graph", by_hook) == []
    assert found("unused_graph", stack(16, 10), ROWS) == []


def test_a_float64_model():
    def train(model, x):
        for _ in range(20):
            model(x).sum().backward()

    x = torch.ones(256, 256)
    (finding,) = found("float64_model", train, stack(256, 2).double(), x.double())
    assert "Sequential computes in float64" in finding["message"]
    assert found("float64_model", train, stack(256, 2), x) == []
    torch.set_default_dtype(torch.float64)
    try:
        assert found("float64_model", train, stack(256, 2), x.double()) == []
    finally:
        torch.set_default_dtype(torch.float32)


def test_activations_and_what_checkpointing_their_blocks_saves():
    class Net(nn.Module):
        def __init__(self, checkpoints):
            super().__init__()
            self.checkpoints, self.layers = checkpoints, nn.ModuleList(stack(16, 6) for _ in range(8))

        def forward(self, x):
            for layer in self.layers:
                x = checkpoint(layer, x, use_reentrant=False) if self.checkpoints else layer(x)
            return x

    def report(model):
        with proflens.record() as run:
            for _ in range(2):
                model(ROWS).sum().backward()
        return run.profile.to_dict()

    Net(True)(ROWS[:1])  # the first checkpoint imports much
    plain, checkpointed = report(Net(False)), report(Net(True))
    (finding,) = findings(plain, "activations")
    assert "the 8 Sequential blocks of Net.layers" in finding["message"]
    saved = plain["memory"]["cpu"]["peak"] - checkpointed["memory"]["cpu"]["peak"]
    assert finding["saves_bytes"] == pytest.approx(saved, rel=0.15)
    assert findings(checkpointed, "activations") == []


def by_slices(model, rows):
    def predict(row):
        return model(row[None])  # CAUSE

    list(map(predict, rows))


def by_items(model, rows):
    answers = []
    for values in rows.tolist():
        x = torch.tensor([values])
        answers.append(model(x).argmax())  # CAUSE


def by_batches(model, rows):
    for _ in range(8):
        for batch in rows.split(8):
            model(batch)


def by_feedback(model, rows):
    state = rows[:1]
    for noise in rows.tolist():
        state = model(state + torch.tensor(noise))


def by_writing_back(model, rows):
    for index in range(len(rows) - 1):
        rows[index + 1] = model(rows[index])


@pytest.mark.parametrize(
    ("work", "is_faulty"),
    [
        (by_slices, True),
        (by_items, True),
        (by_batches, False),
        (by_feedback, False),
        (by_writing_back, False),
    ],
)
def test_batches_of_one(work, is_faulty):
    with torch.no_grad():
        seen = found("batch_of_one", work, stack(16, 4), torch.ones(600, 16))
    assert [is_at_cause(finding) for finding in seen] == [True] * is_faulty


@pytest.mark.parametrize(
    ("source", "is_independent"),
    [
        ("for x, y in loader:\n total += loss(net(x), y)", True),
        ("for i in range(n):\n out[i] = net(data[i])", True),
        ("pass\nout = [net(x) for x in rows]", True),
        ("for _ in range(n):\n move = net(seen)\n seen, reward = env.step(move)", False),
        ("for t in times:\n move = net(env.look(t))\n env.apply(move)", False),
        ("for t in times:\n self.h = net(t, self.h)", False),
        ("for t in times:\n tokens.append(net(tokens[t]))", False),
        ("for x in rows:\n y = net(x)\n if y > 0: break", False),
        ("while rows:\n net(rows.pop())", False),
    ],
)
def test_whether_a_call_may_need_the_result_before_it(source, is_independent):
    assert takes_independent_items(Statements({FILE: source}).at((FILE, 2))) == is_independent


def by_index(values):
    hits = 0
    for index in range(len(values)):
        hits += (values[index] > 0.5).item()  # CAUSE


def by_iterating(values):
    sum(float(value * 2) for value in values)  # CAUSE


def by_list(values):
    sum(value * 2 for _ in range(50) for value in values.tolist())


def by_loader(values):
    for batch in torch.utils.data.DataLoader(values, 64):
        batch.sum()


def by_long_rows(values):
    rows = torch.ones(1, 2000).expand(len(values), -1)
    for index in range(len(values)):
        rows[index].exp()


@pytest.mark.parametrize(
    ("work", "is_faulty"),
    [(by_index, True), (by_iterating, True), (by_list, False), (by_loader, False), (by_long_rows, False)],
)
def test_a_loop_over_a_tensors_elements(work, is_faulty):
    seen = found("tensor_loop", work, torch.ones(8000))
    assert [is_at_cause(finding) for finding in seen] == [True] * is_faulty


def test_an_all_reduce_on_every_micro_batch_and_no_wait_in_a_modules_time(sandbox):
    """The twins run in one job, with a recording each. Rank 1 is late for the first call of each."""
    program = """
        import contextlib, json, time, proflens, torch, torch.distributed as dist

        def train(rank, skips, measure):
            layers = torch.nn.Sequential(torch.nn.Linear(512, 1024), torch.nn.BatchNorm1d(1024))
            model = torch.nn.parallel.DistributedDataParallel(layers)
            optimizer = torch.optim.SGD(model.parameters(), 0.01)
            with proflens.record(measure) as run:
                time.sleep(1.0 * rank)
                for batch in range(48):
                    with model.no_sync() if skips and batch % 4 < 3 else contextlib.nullcontext():
                        loss = model(torch.ones(2, 512)).sum()
                        loss.backward()
                    if batch % 4 == 3:
                        optimizer.step()
            return run.profile.to_dict()

        def main(rank):
            torch.set_num_threads(1)
            dist.init_process_group("gloo", init_method="file://" + STORE, rank=rank, world_size=2)
            kinds = (False, "samples"), (True, "samples"), (True, "modules")
            reports = [train(rank, *kind) for kind in kinds]
            dist.destroy_process_group()
            if not rank:
                print(json.dumps(reports))

        torch.optim.SGD([torch.ones(1)])  # imports much, once for both ranks
        torch.multiprocessing.start_processes(main, nprocs=2, start_method="fork")
    """.replace("STORE", repr(str(sandbox.folder / "store")))
    printed = sandbox.python(sandbox.write("program.py", program), env={"GLOO_SOCKET_IFNAME": "lo"}).stdout
    faulty, healthy, only_modules = json.loads(printed)
    (finding,) = findings(faulty, "repeated_all_reduce")
    assert "each of 48 backward passes at program.py:12" in finding["message"]
    assert "steps only 12 times" in finding["message"]
    assert findings(healthy, "repeated_all_reduce") == []
    for report in (faulty, only_modules):  # the wrapper's first call waits for the buffers
        waited = sum(row["time_ns"] for row in report["communication"] if row["name"] == "broadcast")
        assert report["modules"][0]["forward_self_ns"] < waited > 500 * MS


def gpu_job(input_ms, reads):
    """100 steps, each of which waits 30 ms for the GPU on line 3."""
    split = {"input": input_ms, "forward": 5, "backward": 5, "other": 31}
    split = {phase: 100 * ms * MS for phase, ms in split.items()}
    return built(
        line(3, "smooth", 1, time_ns=3000 * MS, self_ns=3000 * MS, states={"gpu": 3000 * MS}),
        Steps(process=0, count=100, time_ns=sum(split.values()), split=split),
        OperatorPlace(
            process=0, name="aten::item", file=FILE, line=3, backward=False, count=reads, time_ns=0, self_ns=0
        ),
        wall_ns=sum(split.values()),
    )


def test_a_host_synchronisation_in_each_step_counts_only_if_the_gpu_idles_afterwards():
    def syncs(tables):
        return [finding for finding in ranked(tables) if finding.kind == "host_sync"]

    (finding,) = syncs(gpu_job(input_ms=9, reads=100))
    assert (finding.line, finding.saves_ns) == (3, 1000 * MS)
    assert syncs(gpu_job(input_ms=1, reads=100)) == syncs(gpu_job(input_ms=9, reads=5)) == []
