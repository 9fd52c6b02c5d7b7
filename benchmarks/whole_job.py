"""Target 20: a whole real job, from the start of Python to the saved profile."""

import math
import tempfile
from pathlib import Path

import commands
from harness import Row

_ROUNDS = 5
_JOB = """
import torch
from transformers import AutoModelForCausalLM

torch.manual_seed(0)
model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").train()
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)
for _ in range(10):
    tokens = torch.randint(50_000, (2, 32))
    model(tokens, labels=tokens).loss.backward()
    optimizer.step()
    optimizer.zero_grad()
"""


def rows() -> list[Row]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "job.py").write_text(_JOB)
        commands.run("plain", folder, "job.py")  # which downloads the model

        def seconds(tool: str, limit: float | None) -> float:
            run = commands.run(tool, folder, "job.py", limit=limit, HF_HUB_OFFLINE="1", OMP_NUM_THREADS="1")
            return run.seconds if run else math.inf

        plain, ratios = commands.slowdowns(seconds, _ROUNDS)
    peers = "; ".join(f"{tool}: {commands.as_ratio(ratios[tool])}" for tool in commands.PEERS)
    work = f"Fine-tuning distilgpt2, {plain:.0f} s with its imports, whole process"
    return [Row(20, work, commands.as_ratio(ratios["proflens"]), peers, "1.04x", ratios["proflens"] <= 1.04)]
