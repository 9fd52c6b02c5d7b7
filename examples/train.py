"""A small training loop with three faults: slow loading, a slow layer and a leak."""

import time

import torch
from torch import nn


class Samples(torch.utils.data.Dataset):
    def __len__(self) -> int:
        return 640

    def __getitem__(self, index: int) -> torch.Tensor:
        time.sleep(0.002)  # stands for a slow disk
        return torch.randn(16, 64)


class Normalise(nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.stack([row / row.norm() for row in x.flatten(0, 1)]).view_as(x)


class Block(nn.Module):
    def __init__(self, norm: nn.Module) -> None:
        super().__init__()
        self.norm, self.up, self.down = norm, nn.Linear(64, 256), nn.Linear(256, 64)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + self.down(self.up(self.norm(x)).relu())


model = nn.Sequential(*(Block(nn.LayerNorm(64)) for _ in range(3)), Block(Normalise()))
optimizer = torch.optim.Adam(model.parameters())
total = 0.0
for batch in torch.utils.data.DataLoader(Samples(), batch_size=32):
    loss = (model(batch) - batch).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    total += loss
print(f"mean loss {total.item() / 20:.3f}")
