"""Target 20: a whole real job, from the start of Python to the saved profile."""

import math
import tempfile
from pathlib import Path

import commands
from harness import Row

_ROUNDS, _PEER_ROUNDS = 4, 1
_PATIENCE = 5  # times a plain run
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
    best = dict.fromkeys(commands.TOOLS, math.inf)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "job.py").write_text(_JOB)
        first = commands.run("plain", folder, "job.py")  # which downloads the model
        for number in range(_ROUNDS):
            for tool in commands.TOOLS:
                if first and (tool not in commands.PEERS or number < _PEER_ROUNDS):
                    limit = _PATIENCE * first.seconds
                    run = commands.run(
                        tool, folder, "job.py", limit=limit, HF_HUB_OFFLINE="1", OMP_NUM_THREADS="1"
                    )
                    best[tool] = min(best[tool], run.seconds if run else math.inf)
    slower = {
        tool: f"{spent / best['plain']:.2f}x" if spent < math.inf else "did not finish"
        for tool, spent in best.items()
    }
    peers = "; ".join(f"{tool}: {slower[tool]}" for tool in commands.PEERS)
    work = f"Fine-tuning distilgpt2, {best['plain']:.0f} s with its imports, whole process"
    return [Row(20, work, slower["proflens"], peers, "1.04x", best["proflens"] <= 1.04 * best["plain"])]
