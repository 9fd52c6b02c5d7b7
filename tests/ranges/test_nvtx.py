"""What a real NVTX tool receives."""

import subprocess
from collections import defaultdict
from pathlib import Path

import pytest


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("nvtx") / "listener.so"
    source = Path(__file__).with_name("nvtx_listener.c")
    subprocess.run(["cc", "-shared", "-fPIC", "-o", path, source], check=True)
    return path


@pytest.fixture
def listen(sandbox, library):
    def run(source, *launcher):
        """The events of each thread, in order of each thread's first event."""
        log = sandbox.folder / "nvtx.log"
        sandbox.write("program.py", source)
        tool = {"NVTX_INJECTION64_PATH": str(library), "NVTX_LISTENER_LOG": str(log)}
        sandbox.python(*launcher, "program.py", env=tool)
        threads = defaultdict(list)
        for line in log.read_text().splitlines():
            thread, event = line.split(" ", 1)
            threads[thread].append(event.strip())
        return list(threads.values())

    return run


def paths(events):
    stack, found = [], []
    for event in events:
        kind, _, name = event.partition(" ")
        if kind == "pop":
            stack.pop()
            continue
        found.append("/".join([*stack, name]))
        stack += [name] * (kind == "push")
    assert stack == []
    return found


@pytest.mark.parametrize("launcher", [(), ("-m", "proflens", "run", "-q")], ids=["plain", "recording"])
def test_names_and_nesting(listen, launcher):
    source = """
        import sys
        from proflens import Range, mark

        @Range()
        def step():
            mark("größe \\0 \\udc80")

        with Range("outer"), Range():
            step()
        assert "torch" not in sys.modules
    """
    [events] = listen(source, *launcher)
    assert events[:4] == ["push outer", "push context_1", "push step", r"mark größe \0 \udc80"]
    assert events[4:] == ["pop"] * 3


def test_pushes_equal_pops_after_exceptions_and_a_closed_generator(listen):
    [events] = listen("""
        from contextlib import suppress
        from proflens import Range

        @Range()
        def batches():
            yield 1
            yield 2

        class Broken:
            def __call__(self):
                raise KeyError

        with suppress(KeyError), Range("block"):
            Range()(Broken())()
        source = batches()
        next(source)
        with Range("consumer"):
            pass
        source.close()
    """)
    assert paths(events) == ["block", "block/Broken", "batches", "consumer", "batches"]


def test_interleaved_tasks_each_end_their_own_range(listen):
    [events] = listen("""
        import asyncio
        from proflens import Range

        async def job(name):
            with Range(name):
                await asyncio.sleep(0)

        async def main():
            await asyncio.gather(job("a"), job("b"))

        asyncio.run(main())
    """)
    assert events == ["start a", "start b", "end a", "end b"]


def test_overlapping_ranges_and_a_stop_on_another_thread(listen):
    [events] = listen("""
        import threading
        from proflens import Range

        a, b = Range("a"), Range("b")
        a.start(), b.start(), a.stop()
        other = threading.Thread(target=b.stop)
        other.start(), other.join()
        with Range("c"):
            pass
    """)
    assert paths(events) == ["a", "a/b", "b", "c"]


def test_nvtx_is_not_imported_without_a_tool(sandbox):
    source = "import sys; old = {*sys.modules}; from proflens import Range; print(*{*sys.modules} - old)"
    loaded = {name.partition(".")[0] for name in sandbox.python("-c", source).stdout.split()}
    assert loaded <= {"proflens", "__future__"}


@pytest.mark.long
def test_monai_training_with_spawned_workers(listen):
    pytest.importorskip("monai")
    threads = listen("""
        import copy
        import monai, torch
        from monai import transforms as T
        from proflens import Range
        from proflens.integrations.transforms import Mark, RangePop, RangePush

        def double(image):
            return image * 2

        def build():
            torch.manual_seed(0)
            noise = T.RandGaussianNoise(prob=1)
            chain = T.Compose([T.ScaleIntensity(), T.Compose([T.Flip(0), double]), noise])
            chain.set_random_state(0)
            net = monai.networks.nets.UNet(2, 1, 1, channels=(2, 4), strides=(2,))
            return monai.data.Dataset(list(torch.rand(2, 1, 8, 8)), chain), net, monai.losses.DiceLoss()

        def train(data, net, loss, **workers):
            results = []
            for batch in torch.utils.data.DataLoader(data, batch_size=2, **workers):
                value = loss(net(batch), batch)
                value.backward()
                results += [batch, value, *(p.grad for p in net.parameters())]
            return results

        if __name__ == "__main__":
            expected = train(*build())
            data, net, loss = build()
            Range("chain", recursive=True)(data.transform)
            steps = RangePush("io"), Mark("read"), RangePop()
            data.transform.transforms = steps + data.transform.transforms
            parts = Range("data")(data), Range()(net), Range("loss")(loss)
            here = train(*copy.deepcopy(parts))
            spawned = train(*parts, num_workers=1, multiprocessing_context="spawn")
            for results in (here, spawned):
                assert all(torch.equal(a, b) for a, b in zip(expected, results, strict=True))
    """)
    inside = ["io", "io/read", "ScaleIntensity", "Compose", "Compose/Flip", "Compose/double"]
    item = ["data", "data/chain", *(f"data/chain/{name}" for name in [*inside, "RandGaussianNoise"])]
    assert [paths(events) for events in threads] == [item * 2 + ["UNet", "loss"] * 2, item * 2]
