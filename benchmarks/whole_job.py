"""Target 20: a whole real job, from the start of Python to the saved profile."""

import math
import statistics
import tempfile
from pathlib import Path

import commands
from harness import Row

_ROUNDS = 5
_PATIENCE = 6  # with a peer, in plain runs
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


def _seconds(tool: str, folder: Path, limit: float | None = None) -> float:
    run = commands.run(tool, folder, "job.py", limit=limit, HF_HUB_OFFLINE="1", OMP_NUM_THREADS="1")
    return run.seconds if run else math.inf


def rows() -> list[Row]:
    """Each of our runs stands between two plain ones, since the machine's speed drifts. A peer runs once."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "job.py").write_text(_JOB)
        commands.run("plain", folder, "job.py")  # which downloads the model
        plain, ratios = [_seconds("plain", folder)], []
        for _ in range(_ROUNDS):
            spent = _seconds("proflens", folder)
            plain.append(_seconds("plain", folder))
            ratios.append(spent / statistics.mean(plain[-2:]))
        usual, ours = statistics.median(plain), statistics.median(ratios)
        peers = "; ".join(
            f"{tool}: {commands.as_ratio(_seconds(tool, folder, _PATIENCE * usual) / usual)}"
            for tool in commands.PEERS
        )
    work = f"Fine-tuning distilgpt2, {usual:.0f} s with its imports, whole process"
    return [Row(20, work, commands.as_ratio(ours), peers, "1.04x", ours <= 1.04)]
