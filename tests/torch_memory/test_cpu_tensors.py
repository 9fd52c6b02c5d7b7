import copy
import io
import pickle
import sys
import weakref

import cloudpickle
import memray
import numpy as np
import pytest
import torch
from programs import MIB, WORKLOADS, line, needs_shared

import proflens


def numpy_program():
    matrix = np.random.default_rng(0).random((1500, 1500))
    spectrum = np.fft.rfft2(matrix + matrix.T)
    return np.sort(np.abs(spectrum).ravel())[-1]


def torch_program():
    model = torch.nn.Sequential(torch.nn.Conv2d(3, 32, 3), torch.nn.ReLU(), torch.nn.Conv2d(32, 8, 3))
    model(torch.ones(16, 3, 128, 128)).square().mean().backward()


@pytest.mark.parametrize("program", [numpy_program, torch_program])
@pytest.mark.long
def test_the_peak_agrees_with_memray(sandbox, program):
    """Each tool gets a process of its own, since both patch the allocator."""
    sandbox.write(
        "compare.py",
        f"""
        import runpy, sys
        sys.path += {sys.path!r}
        program = runpy.run_path({__file__!r})[{program.__name__!r}]
        program()
        if sys.argv[1] == "memray":
            import memray
            with memray.Tracker("capture"):
                program()
        else:
            import proflens
            with proflens.record("memory") as run:
                program()
            run.profile.save("ours.proflens")
        """,
    )
    sandbox.python("compare.py", "memray"), sandbox.python("compare.py", "ours")
    theirs = memray.FileReader(sandbox.folder / "capture").metadata.peak_memory
    assert theirs > 50 * MIB
    assert sandbox.report("ours.proflens")["memory"]["cpu"]["peak"] == pytest.approx(theirs, rel=0.02)


@needs_shared
def test_the_peak_of_the_voxel_workload_lies_inside_its_line(sandbox):
    sandbox.proflens("run", "-q", WORKLOADS / "voxel.py")
    report = sandbox.report("voxel.proflens")
    row = line(report, "# PEAK")
    assert report["memory"]["cpu"]["line"] == row["line"]
    assert row["memory"]["cpu"]["rise"] == pytest.approx(576 * MIB, rel=0.01)
    assert abs(row["memory"]["cpu"]["net"]) < MIB


def test_tensors_count_once_also_untouched_ones_and_older_ones():
    older = torch.empty(3 * MIB, dtype=torch.uint8)
    with proflens.record("memory") as run:
        untouched = torch.empty(5 * MIB, dtype=torch.uint8)
        del older
        del untouched
    report = run.profile.to_dict()
    changes = [
        line(report, text)["memory"]["cpu"]["net"] for text in ("untouched =", "del older", "del untouched")
    ]
    assert changes == pytest.approx([5 * MIB, -3 * MIB, -5 * MIB], abs=16_000)


def test_a_failed_allocation_raises_as_usual_and_counting_goes_on():
    with proflens.record("memory") as run:
        with pytest.raises(RuntimeError, match="allocate"):
            torch.empty(2**60, dtype=torch.uint8)
        torch.empty(MIB, dtype=torch.uint8)
    assert line(run.profile.to_dict(), "torch.empty(MIB")["memory"]["cpu"]["rise"] >= MIB


class Net(torch.nn.Linear):
    @proflens.profile
    def forward(self, x):
        return super().forward(x).relu()


def test_a_profiled_model_saves_and_its_tensors_die_on_time():
    def local(x):
        return x + 1

    plain_bytes = cloudpickle.dumps(local)
    model, x = Net(2, 2), torch.ones(2)
    with proflens.record():
        output = model(x)
        reference = weakref.ref(output)
        file = io.BytesIO()
        torch.save(model, file)
        file.seek(0)
        copies = [
            torch.load(file, weights_only=False),
            copy.deepcopy(model),
            pickle.loads(pickle.dumps(model)),
        ]
        assert all(torch.equal(other(x), output) for other in copies)
        del output
        assert reference() is None
        local(1)
        assert cloudpickle.dumps(local) == plain_bytes


def test_compiled_code_is_not_recompiled_and_lines_are_measured_after_it():
    graphs = []

    @torch.compile(backend=lambda graph, inputs: graphs.append(graph) or graph, fullgraph=True)
    @proflens.profile
    def double(x):
        return x * 2

    for _ in range(3):
        with proflens.record("exact") as run:
            result = double(torch.ones(2))
            for _ in range(4):
                result += 1
        assert result.tolist() == [6, 6]
        assert line(run.profile.to_dict(), "result += 1")["hits"] == 4
    assert len(graphs) == 1


def test_asking_for_gpu_memory_with_a_cpu_torch_says_so_and_starts_nothing():
    if torch.backends.cuda.is_built():
        pytest.skip("needs a CPU build of torch")
    with proflens.record("gpu_memory") as run:
        torch.ones(1)
    assert run.profile.to_dict()["notices"] == [
        "GPU memory was not measured: this torch is built without CUDA."
    ]
    assert not torch.cuda.is_initialized()
