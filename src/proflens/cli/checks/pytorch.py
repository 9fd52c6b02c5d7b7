"""What is assumed of torch, as far as it shows without a GPU."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from proflens.annotations import Range
from proflens.api.recording import record
from proflens.cli.checks import (
    SIZE,
    Absent,
    Report,
    call_names,
    check,
    expect,
    expect_rise,
    import_torch,
    report_of,
    require_gil,
)
from proflens.recorder import _native, wrappers


def train(steps: int, *measures: str, device: str = "cpu") -> Report:
    """A 64 by 32 linear layer and an activation, on batches of 8."""
    torch = import_torch()
    model = torch.nn.Sequential(torch.nn.Linear(64, 32, bias=False), torch.nn.Tanh()).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1) if steps > 1 else None
    loader = torch.utils.data.DataLoader(torch.ones(8 * steps, 64, device=device), batch_size=8)

    def loop() -> None:
        for batch in loader:
            with Range("step"):
                loss = model(batch).sum()
                loss.backward()
            if optimizer:
                optimizer.step()

    return report_of(loop, "modules", *measures)


def _of_layers(report: Report, key: str) -> list[Any]:
    return [row[key] for row in report["modules"] if row["path"]]


@check("torch's tensors")
def _tensors() -> str:
    torch = import_torch()
    report = expect_rise(lambda: torch.empty(SIZE, dtype=torch.uint8), is_large=True)
    expect(_native.status()["cpu_tensor_slots"], "torch's allocator cannot be patched", report)
    return f"torch {torch.__version__}, seen at its allocator"


@check("tensor shapes")
def _tensor_shapes() -> str:
    torch = import_torch()
    report = report_of(lambda: torch.empty(4, SIZE // 8, dtype=torch.int16).clone(), "memory")
    seen = [(block["dtype"], block["shape"]) for block in report["memory"]["cpu"]["blocks"][:2]]
    expect(seen == [("int16", [4, SIZE // 8])] * 2, "a temporary has no shape, or a wrong one", report)
    return "known for temporaries too"


@check("tensor owners")
def _tensor_owners() -> str:
    from proflens.recorder.probes.memory_inspector import tensor_layout

    require_gil()
    expect(tensor_layout.learn(import_torch()), "this torch counts a tensor's users in an unknown way")
    return "use counts are understood, so savings can be proved"


@check("module calls")
def _module_calls() -> str:
    report = train(1)
    expect(_of_layers(report, "calls") == [1, 1], "a model's calls are not seen", report)
    return "seen without torch's hooks"


@check("backward")
def _backward() -> str:
    report = train(1, "lines")
    times = _of_layers(report, "backward_ns")
    expect(times and all(times), "backward time does not reach the modules", report)
    charged = [row["source"].strip() for row in report["lines"] if row["backward_ns"]]
    expect("loss = model(batch).sum()" in charged, "backward time does not reach the lines", report)
    expect(_of_layers(report, "saved_bytes") == [8 * 64 * 4, 8 * 32 * 4], "saved tensors are missed", report)
    return "time and saved tensors reach their modules"


@check("operators")
def _operators() -> str:
    report = train(1, "samples")
    products = [row for row in report["operator_places"] if row["name"] == "aten::mm"]
    seen = sorted((row["backward"], row["count"], row["module"]) for row in products)
    expect(seen == [(False, 1, "0"), (True, 1, "0")], "products do not reach their module", report)
    shapes = [(row["input_shapes"], row["input_dtypes"]) for row in report["operator_shapes"]]
    expect(([[8, 64], [64, 32]], ["float32"] * 2) in shapes, "a product has no shapes, or wrong ones", report)
    return "time, shapes and modules are seen, forward and backward"


@check("FLOPs")
def _flops() -> str:
    report = train(1)
    expect(_of_layers(report, "flops") == [2 * 8 * 64 * 32, 0], "a product is not counted rightly", report)
    return "counted from the shapes of each call"


@check("training steps")
def _steps() -> str:
    report = train(3)
    split = report["steps"]["split"] if report["steps"] else {}
    missed = [phase for phase in ("input", "forward", "backward", "optimizer") if not split.get(phase)]
    expect(not missed, f"these phases are not seen: {', '.join(missed)}", report)
    return "input, forward, backward and optimizer are seen"


def _compiled(function: Any, backend: Any) -> Any:
    try:
        return import_torch().compile(function, backend=backend)
    except RuntimeError as refusal:  # this torch cannot compile on this Python
        raise Absent(str(refusal)) from None


@check("torch.compile")
def _compiler() -> str:
    torch = import_torch()
    outside, graphs = Range("made outside"), []

    def annotated(tensor: Any) -> Any:
        doubled = tensor * 2
        with outside, Range("made inside"):
            return doubled + 1

    def backend(graph: Any, inputs: Any) -> Any:
        graphs.append(graph.code)
        return graph

    compiled = _compiled(annotated, backend)
    compiled(torch.ones(2))
    if not graphs:
        raise Absent("torch.compile is switched off")
    expect(len(graphs) == 1 and "+ 1" in graphs[0], "a range breaks the graph")
    return "ranges break no graph"


@check("compile time")
def _compile_time() -> str:
    require_gil()
    values, graphs = import_torch().ones(2), []

    def backend(graph: Any, inputs: Any) -> Any:
        graphs.append(graph)
        return graph

    compiled = _compiled(lambda tensor: tensor + 1, backend)
    with record("calls", "modules") as run:
        compiled(values)
    if not graphs:
        raise Absent("torch.compile is switched off")
    calls = run.profile._tables.calls
    is_one_node = not any(call.name == backend.__qualname__ for call in calls)
    expect(is_one_node and any(call.is_compilation for call in calls), "compiling is not told from running")
    expect([row.count for row in run.profile._tables.compiles] == [1], "compilations are not counted")
    return "compiling is one node, told from running, and counted"


@contextmanager
def _group_of_one() -> Iterator[None]:
    distributed = import_torch().distributed
    if not distributed.is_available() or not distributed.is_gloo_available():
        raise Absent("this torch is built without torch.distributed or gloo")
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)
    try:
        yield
    finally:
        distributed.destroy_process_group()


@check("torch.distributed")
def _collectives() -> str:
    torch = import_torch()
    values = torch.ones(100)

    def reduce() -> None:
        with _group_of_one():
            torch.distributed.all_reduce(values)

    report = report_of(reduce, "calls")
    rows = report["communication"]
    expect([row["bytes"] for row in rows] == [400], "an all_reduce was not seen", report)
    expect(rows[0]["time_ns"] is not None, "counts and bytes are seen, but not when a collective ends")
    expect("c10d::Work::wait" in call_names(report, "native"), "the wait for a collective is not seen")
    return "counts, bytes, time and waiting are seen, with gloo"


@check("DDP")
def _gradient_wait() -> str:
    torch = import_torch()

    def step() -> Report:
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 2))
        return report_of(lambda: model(torch.ones(1, 2)).sum().backward(), "calls")

    with _group_of_one():
        report = step()
        gc.collect()  # were the model the group's last owner, it would join gloo's threads with the GIL held
    is_seen = "c10d::Reducer::finalize_backward" in call_names(report, "native")
    is_patched = _native.hook_wrappers(wrappers.TORCH_WAITS)
    expect(
        is_seen and is_patched, "the wait for gradients is not seen, or not told from copying them", report
    )
    return "the wait for gradients is seen"
