"""Records a small profile of each kind into format-N/, with its expectation beside it.

    pytest tests/compatibility/make_profiles.py

It is a pytest module so that it can use the tests' stand-ins for a GPU. Once a format has been released,
its profiles stay as they are.
"""

import dataclasses
import os
import pickle
import re
import runpy
import signal
import sys
from pathlib import Path

import msgspec
import pytest
import torch
from kept_profiles import FOLDER, content, expectation_of
from modules.test_gpu_time import gpu, kineto, queues  # noqa: F401
from processes.test_ranks import GLOO, torchrun  # noqa: F401
from torch_memory.test_gpu_without_a_card import Statistics, allocator  # noqa: F401
from traces.test_snapshots import SNAPSHOT
from tracing import EVENTS, annotation, launch, load, memory, span, text_of

import proflens
from proflens.reporters.json import write_document
from proflens.storage import versions


def changed(value, change):
    if isinstance(value, str):
        return change(value)
    if isinstance(value, tuple):
        return tuple(changed(item, change) for item in value)
    if isinstance(value, msgspec.Struct):
        fields = {name: changed(cell, change) for name, cell in msgspec.structs.asdict(value).items()}
        return msgspec.structs.replace(value, **fields | ({"host": "host"} if fields.get("host") else {}))
    if dataclasses.is_dataclass(value):
        names = (field.name for field in dataclasses.fields(value))
        return dataclasses.replace(value, **{name: changed(getattr(value, name), change) for name in names})
    return value


@pytest.fixture
def keep(request, tmp_path):
    """Saves a profile under the test's name, without this machine's paths and host name."""
    folders = {
        tmp_path: "/job",
        Path(proflens.__file__).parent: "/env/site-packages/proflens",
        Path(torch.__file__).parents[1]: "/env/site-packages",
        Path(os.__file__).parent: "/env/lib",
        FOLDER.parent: "/tests",
        Path(sys.prefix): "/env",
        Path(sys.base_prefix): "/env",
    }

    def anonymous(text):
        for folder, name in folders.items():
            text = text.replace(str(folder), name)
        assert not re.search(r"(?<![\w.])/(?!job|env|tests|home/me|usr/lib)\w+/", text), text
        return text

    def keep(profile):
        path = FOLDER / f"format-{versions.current()}" / f"{request.node.name.removeprefix('test_')}.proflens"
        path.parent.mkdir(exist_ok=True)
        profile = proflens.Profile(changed(profile._tables, anonymous))
        profile.save(path)
        with expectation_of(path).open("w") as stream:
            write_document(content(profile), stream)

    return keep


def run(sandbox, source, *flags, **options):
    sandbox.write("job.py", source)
    sandbox.proflens("run", "-q", *flags, "job.py", **options)
    return proflens.load(sandbox.folder / "job.proflens")


def recorded_here(sandbox, source, **names):
    """The source leaves its recording in `run`."""
    return runpy.run_path(str(sandbox.write("job.py", source)), names)["run"].profile


def test_lines(sandbox, keep):
    source = """
        import collections, numpy as np

        def smooth():
            grid = np.ones(2**22)
            halved = grid / 2
            return (halved * 3 + halved * 5).sum()

        history = collections.deque(maxlen=100)
        for step in range(40):
            history.append(np.ones(2**15))
        smooth()
        try:
            np.ones(2**55)
        except MemoryError:
            pass
    """
    keep(run(sandbox, source, "--max-depth", 2))


def test_sampled(sandbox, keep):
    source = """
        import queue, threading, time, zlib
        import proflens

        def squeeze(data):
            with proflens.Range("squeeze"):
                return [zlib.compress(data, level) for level in (1, 6)]

        threading.Thread(target=queue.Queue().get, name="parked", daemon=True).start()
        text = " ".join(str(n * n) for n in range(400_000)).encode()
        packed = squeeze(text)
        time.sleep(0.2)
    """
    keep(run(sandbox, source))


def test_causes(sandbox, keep):
    source = """
        import asyncio, time

        async def dedupe(seen):
            for n in range(10_000):
                if n not in seen:
                    seen.append(n)
            time.sleep(0.4)

        async def main():
            await asyncio.gather(asyncio.sleep(0.1), dedupe([]))

        asyncio.run(main())
    """
    keep(run(sandbox, source))


def test_memory_causes(sandbox, keep):
    source = """
        import time
        import numpy as np

        def process():
            cycle = [np.ones(2**20)]
            cycle.append(cycle)

        header = np.ones(2**22)[:10]
        names = [f"{n:0200}" for n in range(100_000)]
        for _ in range(12):
            process()
            time.sleep(0.02)
    """
    keep(run(sandbox, source))


def test_timeline(sandbox, keep):
    source = """
        import asyncio, proflens

        async def fetch(größe):
            with proflens.Range("fetch"):
                await asyncio.sleep(0.01)
                return bytearray(größe)

        async def main():
            await asyncio.gather(fetch(2**20), fetch(2**21))
            proflens.mark("done")

        metrics = "cpu_clock,cpu_util"
        with proflens.record(timeline=True, metrics=metrics, exclude=[asyncio], max_depth=3) as run:
            asyncio.run(main())
    """
    keep(recorded_here(sandbox, source))


def test_training(sandbox, keep):
    source = """
        import time, proflens, torch
        from torch import nn

        class Samples(torch.utils.data.Dataset):
            def __len__(self):
                return 8

            def __getitem__(self, index):
                time.sleep(0.2)
                return torch.ones(64)

        class Pause(nn.Module):
            def forward(self, x):
                time.sleep(0.2 if self is model[1] else 0)
                return x

        older = nn.Linear(64, 64)
        torch.optim.Adam(older.parameters())
        with proflens.record(max_depth=2) as run:
            model = nn.Sequential(older, Pause(), Pause(), Pause(), nn.Linear(64, 4096))
            optimizer = torch.optim.Adam(model.parameters())
            for batch in torch.utils.data.DataLoader(Samples()):
                model(batch).square().mean().backward()
                optimizer.step()
    """
    keep(recorded_here(sandbox, source))


def test_compiled(sandbox, keep):
    source = """
        import proflens, torch

        @torch.compile(backend="eager", dynamic=False)
        def clip(x):
            return x if x.sum() > 0 else -x

        with proflens.record() as run:
            for size in 2, 3:
                clip(torch.ones(size))
    """
    keep(recorded_here(sandbox, source))


def test_model(keep):
    model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.ReLU(), torch.nn.Linear(8, 2))
    keep(proflens.profile_model(model, torch.ones(4, 8)).css("Linear"))


def test_ranks(sandbox, keep, torchrun):  # noqa: F811
    source = """
        import os, time, torch, torch.distributed as dist

        if not os.fork():
            os._exit(len(bytearray(2**20)) % 2)
        os.wait()
        dist.init_process_group("gloo")
        model = torch.nn.Linear(64, 64)
        for _ in range(6):
            time.sleep(0.5 * dist.get_rank())
            model(torch.ones(64)).sum().backward()
            dist.all_reduce(model.weight.grad)
        dist.destroy_process_group()
    """
    sandbox.write("job.py", source)
    sandbox.proflens("run", "-q", "--max-depth", 2, "--", sys.executable, *torchrun(), "job.py", env=GLOO)
    keep(proflens.load(sandbox.folder / "job.proflens"))


def test_killed(sandbox, keep):
    source = """
        import os, signal, time

        def grow():
            kept = bytearray(2**24)
            time.sleep(3), os.kill(os.getpid(), signal.SIGKILL)

        grow()
    """
    keep(run(sandbox, source, "--flat", status=-signal.SIGKILL))


def test_stuck(sandbox, keep):
    source = """
        import asyncio, signal, threading

        lock = threading.Lock()

        def twice():
            with lock:
                with lock:
                    pass

        async def serve():
            await asyncio.Event().wait()

        threading.Thread(target=asyncio.run, args=[serve()], name="loop").start()
        signal.alarm(4)
        twice()
    """
    keep(run(sandbox, source, status=-signal.SIGALRM))


def test_gpu_memory(sandbox, keep, allocator):  # noqa: F811
    source = """
        import proflens

        def callee():
            allocator.change(1, 0x2000, 90 * 2**20), allocator.change(1, 0x2000, -90 * 2**20)

        with proflens.record("gpu_memory", timeline=True) as run:
            allocator.change(1, 0x1000, 10 * 2**20)
            callee()
            allocator.change(1, 0x1000, -10 * 2**20)
    """
    keep(recorded_here(sandbox, source, allocator=allocator))


def test_gpu_memory_polled(sandbox, keep, monkeypatch):
    source = """
        import proflens

        with proflens.record("gpu_memory", exclude=[type(card)]) as run:
            card.change(10, 30, -30)
    """
    keep(recorded_here(sandbox, source, card=Statistics(monkeypatch)))


def test_gpu_time(sandbox, keep, gpu, kineto):  # noqa: F811
    source = """
        import proflens, torch

        x = torch.ones(400, 400, requires_grad=True)
        with proflens.record("time", "modules", "gpu_time", exclude=[tests], max_depth=2) as run:
            for _ in torch.utils.data.DataLoader(range(4)):
                gpu.finish([], 0)
                with proflens.Range("step"):
                    product = x @ x
                    model(product).sum().backward()
    """
    model = torch.nn.Sequential(queues(gpu, 10**6, 2 * 10**6))
    keep(recorded_here(sandbox, source, model=model, gpu=gpu, tests=FOLDER.parent))


def test_trace(sandbox, keep):
    source = """
        import torch

        model = torch.nn.Linear(64, 64)
        schedule = torch.profiler.schedule(wait=0, warmup=1, active=1, repeat=1)
        with torch.profiler.profile(profile_memory=True, with_stack=True, schedule=schedule) as recording:
            for _ in range(2):
                with torch.profiler.record_function("forward"):
                    loss = model(torch.ones(64)).sum()
                loss.backward()
                recording.step()
        recording.export_chrome_trace("trace.json")
    """
    sandbox.python(sandbox.write("job.py", source))
    keep(proflens.load(sandbox.folder / "trace.json"))


def test_constructed_gpu_trace(tmp_path, keep):
    events = [
        *EVENTS,
        annotation("ProfilerStep#1", 90, 200),
        *launch("gemm", 137, 140, 40, 1),
        span("aten::copy_", 182, 5),
        *launch("Memcpy DtoD", 183, 190, 5, 2, cat="gpu_memcpy"),
        annotation("nccl:all_reduce", 200, 5, Input_Dims=[[10, 10]], Input_type=["c10::Half"]),
        *launch("ncclDevKernel_AllReduce_Sum_f16", 201, 210, 30, 3, stream=9),
        memory(250, 10**6, 0, 3204, name="[OutOfMemory]"),
    ]
    keep(load(tmp_path, text_of(events, distributedInfo={"rank": 3})))


def test_constructed_snapshot(tmp_path, keep):
    keep(load(tmp_path, pickle.dumps(SNAPSHOT)))
