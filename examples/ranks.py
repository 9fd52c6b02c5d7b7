"""Data-parallel training in which one rank is slow. Start it with torchrun."""

import time

import torch
import torch.distributed as dist


def next_batch() -> torch.Tensor:
    time.sleep(0.1 if dist.get_rank() == 1 else 0.01)  # one host's slow disk
    return torch.randn(32, 64)


dist.init_process_group("gloo")
model = torch.nn.Linear(64, 64, bias=False)
for _ in range(12):
    model(next_batch()).square().mean().backward()
    dist.all_reduce(model.weight.grad)
dist.destroy_process_group()
