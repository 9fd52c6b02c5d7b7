"""A recorded program computes, keeps and raises what a plain one does."""

import copy
import ctypes
import gc
import io
import os
import pickle
import signal
import sys
import threading
import time
import traceback
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from programs import line
from small_models import Costly, Net, by_path, leaf
from torch import nn
from torch.utils.checkpoint import checkpoint

import proflens
from proflens.recorder.probes.pytorch import modules


def _residual(m, x):
    y = m.body(x)
    y += x
    y[:, :2].mul_(2)
    return m.act(y)


def _autocast(m, x):
    with torch.autocast("cpu", dtype=torch.bfloat16):
        return m.body(x).float()


def _penalised(m, x):
    (gradient,) = torch.autograd.grad(m.body(x).sum(), x, create_graph=True)
    return gradient**2


FORWARDS = {
    "in place": _residual,
    "autocast": _autocast,
    "double backward": _penalised,
    "checkpoint": lambda m, x: checkpoint(m.body, x, use_reentrant=False),
    "reentrant checkpoint": lambda m, x: checkpoint(m.body, x, use_reentrant=True),
    "vmap": lambda m, x: torch.vmap(torch.func.grad(lambda row: m.body[0](row).sin().sum()))(x),
}


def gradients(forward):
    torch.manual_seed(0)
    body = nn.Sequential(nn.Linear(8, 8), nn.ReLU(inplace=True), nn.Dropout(), nn.Linear(8, 8), nn.Tanh())
    body.append(nn.Linear(8, 8))
    body[3].weight = body[0].weight
    model = Net(forward, body=body, act=nn.ReLU(inplace=True))
    for _ in range(2):
        model(torch.randn(3, 5, 8, requires_grad=True)).sum().backward()
    return [p.grad for p in model.parameters() if p.grad is not None] + [torch.get_rng_state()]


@pytest.mark.parametrize("name", FORWARDS)
def test_gradients_are_bit_identical(name):
    plain = gradients(FORWARDS[name])
    with proflens.record() as run:
        recorded = gradients(FORWARDS[name])
    assert len(plain) == len(recorded) > 1
    assert all(map(torch.equal, plain, recorded))
    assert by_path(run.profile)["body.0"]["backward_ns"] > 0
    assert run.profile.to_dict()["notices"] == []


def test_the_encoder_keeps_its_fast_path():
    layer, x = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval(), torch.randn(2, 3, 8)
    with torch.inference_mode():
        plain = layer(x)
        with proflens.record() as run:
            assert torch.equal(layer(x), plain)
    assert (by_path(run.profile)[""]["calls"], by_path(run.profile)["linear1"]["calls"]) == (1, 0)


def test_a_model_pickles_and_copies_as_before():
    model = nn.Sequential(nn.Linear(4, 4))
    attributes = pickle.dumps(sorted(vars(model)))
    with proflens.record():
        model(leaf()).sum().backward()
        torch.save(model, saved := io.BytesIO())
        copies = [copy.deepcopy(model), pickle.loads(pickle.dumps(model))]
        assert pickle.dumps(sorted(vars(model))) == attributes
    assert b"proflens" not in saved.getvalue()
    assert all(torch.equal(other(leaf()), model(leaf())) for other in copies)


def test_nothing_lives_longer():
    gc.disable()
    try:
        with proflens.record() as run:
            for _ in range(5):
                model, x = nn.Sequential(nn.Linear(4, 4), Costly(), nn.Tanh()), leaf()
                output = model(x)
                output.sum().backward()
                held = [weakref.ref(value) for value in (model, model[0].weight, x, output)]
                del model, x, output
                assert [reference() for reference in held] == [None] * 4
    finally:
        gc.enable()
    assert by_path(run.profile)[""]["calls"] == 5


def test_the_probe_adds_no_drift_to_memory():
    model = nn.Sequential(*(nn.Linear(4, 4) for _ in range(3)))

    def steps(count):
        for _ in range(count):
            model(leaf()).sum().backward()

    with proflens.record() as run:
        steps(300)
        steps(3000)
    # Less than one small object a step; the interpreter's caches alone move by some tens of kilobytes.
    assert abs(line(run.profile.to_dict(), "steps(3000)")["memory"]["cpu"]["net"]) < 3000 * 56


@pytest.mark.parametrize("error", [ValueError("mine"), KeyboardInterrupt()])
def test_an_error_passes_through_with_a_plain_traceback(error, advance):
    def fail(*_):
        raise error.with_traceback(None)

    def frames():
        with pytest.raises(type(error)) as caught:
            nn.Sequential(Costly(5, 0), Net(fail))(leaf())
        assert caught.value is error
        return [frame.name for frame in traceback.extract_tb(error.__traceback__)]

    engine, plain = torch.autograd._engine_run_backward, frames()
    with proflens.record("modules") as run:
        assert frames() == plain
        advance(1000)
    assert by_path(run.profile)[""]["forward_ns"] == 5
    assert torch.autograd._engine_run_backward is engine


def test_an_error_in_backward_leaves_no_hook_and_no_open_pass(advance):
    model, x = nn.Sequential(Costly(1, 2), Costly(10, 20)), leaf()
    with proflens.record("modules") as run:
        output = model(x)
        x.register_hook(lambda _: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            output.sum().backward()
        advance(1000)
        model(x)
    assert list(output.grad_fn.register_prehook(print).hooks_dict_ref().values()) == [print]
    root = by_path(run.profile)[""]
    assert (root["calls"], root["forward_ns"], root["backward_ns"]) == (2, 22, 22)


def test_ctrl_c_inside_the_probe_reaches_the_program(monkeypatch):
    monkeypatch.setattr(modules.Modules, "inspect_output", lambda *_: signal.raise_signal(signal.SIGINT))
    # Like any Ctrl-C, it would be lost in a finalizer, such as the one that Dynamo gives each module.
    gc.collect()
    identity = nn.Identity()
    with pytest.raises(KeyboardInterrupt), proflens.record("modules"):
        identity(leaf())
        for _ in range(100):
            leaf()


class Timeout(Exception):
    def __init__(self, message="too slow"):
        super().__init__(message)


def raises(number, frame):
    del number, frame
    raise Timeout("from a handler")


def raises_once(*arguments):
    signal.signal(signal.SIGUSR1, signal.SIG_IGN)
    raise Timeout("from a handler")


class Raiser:
    def __call__(self, number, frame):
        del frame
        raise Timeout("from a handler")


def call_on(identity):
    identity(leaf())
    for _ in range(100):
        leaf()


@pytest.mark.parametrize("handler", [raises, raises_once, Raiser()])
@pytest.mark.parametrize(
    ("owner", "name"), [(modules.Modules, "inspect_inputs"), (modules.flops, "must_multiply")]
)
def test_what_a_signal_handler_raises_inside_the_probe_reaches_the_program(monkeypatch, handler, owner, name):
    monkeypatch.setattr(owner, name, lambda *_: signal.raise_signal(signal.SIGUSR1))
    gc.collect()
    earlier = signal.signal(signal.SIGUSR1, handler)
    try:
        with pytest.raises(Timeout, match="from a handler"), proflens.record("modules") as run:
            call_on(nn.Identity())
    finally:
        signal.signal(signal.SIGUSR1, earlier)
    assert run.profile.to_dict()["notices"] == []


@pytest.mark.parametrize("kind", [Timeout, ValueError, SystemExit])
@pytest.mark.parametrize("on_main_thread", [True, False])
def test_what_is_raised_into_a_thread_inside_the_probe_reaches_that_thread(monkeypatch, kind, on_main_thread):
    def interrupt(*_):
        thread = ctypes.c_ulong(threading.get_ident())
        ctypes.pythonapi.PyThreadState_SetAsyncExc(thread, ctypes.py_object(kind))
        for _ in range(100):
            pass

    def work():
        with pytest.raises(kind):
            call_on(nn.Identity())

    monkeypatch.setattr(modules.Modules, "inspect_output", interrupt)
    gc.collect()
    with proflens.record("modules") as run, ThreadPoolExecutor() as pool:
        work() if on_main_thread else pool.submit(work).result()
    assert run.profile.to_dict()["notices"] == []


def test_the_probes_call_none_of_the_programs_mocks():
    model, batches = nn.Linear(4, 4), torch.utils.data.DataLoader(torch.ones(6, 4))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    clocks = ("monotonic", "monotonic_ns", "perf_counter", "time", "time_ns", "thread_time", "sleep")
    callers = []

    def spy(real):
        return lambda *arguments: callers.append(sys._getframe(1).f_globals["__name__"]) or real(*arguments)

    with proflens.record() as run, pytest.MonkeyPatch.context() as patch:
        for owner, name in [*((time, name) for name in clocks), (os, "getpid"), (threading, "get_ident")]:
            patch.setattr(owner, name, spy(getattr(owner, name)))
        time.monotonic()
        for batch in batches:
            model(batch).sum().backward()
            optimizer.step()
    assert run.profile.to_dict()["steps"]["count"] >= 3
    assert __name__ in callers and not [caller for caller in callers if caller.startswith("proflens")]


def test_a_fault_of_the_probe_is_a_notice(monkeypatch):
    monkeypatch.setattr(modules.Modules, "inspect_output", lambda *_: 1 / 0)
    with proflens.record("modules") as run:
        assert nn.Identity()(3) == 3
    assert "ZeroDivisionError" in run.profile.to_dict()["notices"][0]


def test_a_recording_may_stop_inside_a_pass():
    run = proflens.record().start()
    x = leaf()
    x.register_hook(lambda _: run.stop() and None)
    nn.Linear(4, 4)(x).sum().backward()
    assert x.grad is not None
    assert by_path(run.profile)[""]["calls"] == 1


class Graphs:
    """A backend for torch.compile that counts its graphs."""

    def __init__(self):
        torch.compiler.reset()
        self.count = 0

    def __call__(self, graph, _):
        self.count += 1
        return graph.forward


@pytest.mark.parametrize("compiled_before", [True, False])
def test_a_compiled_model_is_one_block_with_one_graph(compiled_before):
    graphs = Graphs()
    model = torch.compile(nn.Sequential(nn.Linear(4, 4), nn.Tanh()), backend=graphs, fullgraph=True)
    if compiled_before:
        model(leaf())
    with warnings.catch_warnings(record=True) as warned, proflens.record() as run:
        warnings.simplefilter("always", UserWarning)
        for _ in range(5):
            model(leaf()).sum().backward()
    model(leaf())
    assert (graphs.count, [w for w in warned if w.category is UserWarning]) == (1, [])
    (row,) = run.profile.to_dict()["modules"]
    assert (row["class"], row["compiled"], row["calls"], row["parameters"]) == ("Sequential", True, 5, 20)
    assert row["backward_ns"] > 0
    assert row["flops"] is None
    assert "Sequential (compiled)" in str(run.profile.css("*"))


def test_compiled_parts_and_graph_breaks_add_no_graph():
    def count_graphs():
        graphs = Graphs()
        part = nn.Linear(4, 4)
        part.compile(backend=graphs)
        broken = Net(lambda m, x: (torch._dynamo.graph_break(), m.inner(x).sin())[1], inner=nn.Linear(4, 4))
        function = torch.compile(lambda x: broken(x.cos()), backend=graphs)
        model = Net(lambda m, x: function(m.part(x)), part=part, broken=broken)
        model(leaf()).sum().backward()
        return graphs.count

    plain = count_graphs()
    with proflens.record() as run:
        assert count_graphs() == plain
    assert by_path(run.profile)["part"]["compiled"]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_tracing_is_not_a_call():
    model = nn.Sequential(nn.Linear(4, 4))
    with proflens.record("modules") as run:
        model(leaf())
        graphs = [torch.fx.symbolic_trace(model), torch.jit.trace(model, leaf(), check_trace=False)]
        graphs.append(torch.export.export(model, (leaf(),)).module())
    assert all(torch.equal(graph(leaf()), model(leaf())) for graph in graphs)
    assert by_path(run.profile, "Sequential")["0"]["calls"] == 1


def test_the_search_for_a_model_holds_no_tuple_that_another_thread_is_building():
    """CPython raises SystemError if a tuple that it must resize has a second reference."""
    gc.unfreeze()  # the search must last long enough for the other thread to run
    done = threading.Event()

    def build():
        while not done.is_set():
            tuple(time.sleep(0) for _ in range(2))

    with ThreadPoolExecutor(1) as pool, proflens.record("modules"):
        building = pool.submit(build)
        try:
            for module in (nn.Tanh(), nn.ReLU(), nn.Sigmoid()):
                module(torch.ones(1))
        finally:
            done.set()
    assert building.exception() is None


def test_overridden_methods_of_models_and_batches_are_not_called():
    called = []

    class Batch:
        __slots__ = ()

        def __getattr__(self, name):
            called.append(name)
            raise AttributeError(name)

    class Model(torch.nn.Linear):
        def parameters(self, recurse=True):
            called.append("parameters")
            return super().parameters(recurse)

        def modules(self):
            called.append("modules")
            return super().modules()

    def train():
        for _ in torch.utils.data.DataLoader(range(6), batch_size=2, collate_fn=lambda _: Batch()):
            model(torch.ones(2, 4)).sum().backward()
            optimizer.step()

    model = Model(4, 4)
    optimizer = torch.optim.SGD([model.weight, model.bias], lr=0.1)
    with proflens.record() as run:
        train()
    assert called == []
    assert [row["parameters"] for row in by_path(run.profile).values()] == [20]
