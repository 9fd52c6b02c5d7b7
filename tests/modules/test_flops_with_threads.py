"""FLOPs go to the module that is running on the thread that multiplies."""

import threading
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import nn

import proflens


class Calls(nn.Module):
    def __init__(self, work):
        super().__init__()
        self.work = work

    def forward(self):
        return self.work()


def flops_by_class(profile):
    return {row["class"]: row["flops"] for row in profile.to_dict()["modules"] if row["calls"]}


def test_a_product_of_another_thread_outlives_the_recording():
    """Autograd saves its inputs between the two callbacks around a product."""
    begun, released, x = threading.Event(), threading.Event(), torch.ones(2, 2, requires_grad=True)

    def pack(tensor):
        begun.set()
        released.wait()
        return tensor

    def multiply():
        with torch.autograd.graph.saved_tensors_hooks(pack, lambda tensor: tensor):
            return x @ x

    with ThreadPoolExecutor(1) as pool:
        try:
            with proflens.record("modules"):
                product, _ = Calls(lambda: (pool.submit(multiply), begun.wait()))()
        finally:
            released.set()
        assert product.result().tolist() == [[2, 2], [2, 2]]


def test_models_that_overlap_on_two_threads_each_get_their_own():
    both_began, first_ended, x = threading.Barrier(2), threading.Event(), torch.ones(4, 4)

    class Early(nn.Module):
        def forward(self):
            both_began.wait()
            return x @ x

    class Late(nn.Module):
        def forward(self):
            both_began.wait()
            first_ended.wait()
            return x @ x @ x

    with ThreadPoolExecutor(1) as pool, proflens.record("modules") as run:
        late = pool.submit(Late())
        try:
            Early()()
        finally:
            first_ended.set()
        late.result()
    assert flops_by_class(run.profile) == {"Early": 128, "Late": 256}
    assert run.profile.to_dict()["notices"] == []


def test_products_of_another_thread_are_not_taken_for_a_layers_own():
    x = torch.ones(4, 4)

    class Fused(nn.Linear):
        def forward(self):
            return pool.submit(torch.mm, x, x).result()

    with ThreadPoolExecutor(1) as pool, proflens.record("modules") as run:
        Fused(4, 4)()
    assert flops_by_class(run.profile) == {"Fused": None}
    assert "Another thread multiplied" in " ".join(run.profile.to_dict()["notices"])


def test_a_model_that_runs_at_exit(sandbox):
    program = """
        import atexit, threading

        atexit.register(lambda: print(torch.nn.Linear(2, 5)(torch.ones(3, 2)).shape[1]))
        threading.Thread(target=threading.Event().wait, daemon=True).start()
        import torch

        torch.nn.Linear(2, 2)(torch.ones(3, 2))
    """
    result = sandbox.proflens("run", "-q", sandbox.write("program.py", program))
    assert (result.stdout, result.stderr) == ("5\n", "")
    assert sorted(row["flops"] for row in sandbox.report("program.proflens")["modules"]) == [24, 60]
