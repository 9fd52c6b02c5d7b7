"""A whole real job, from the start of Python to the saved profile, beside Scalene and pyinstrument."""

import math
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import Row

_ROUNDS = 2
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
_TOOLS = {
    "plain": [],
    "proflens": ["-m", "proflens", "run", "-o", "profile"],
    "Scalene": ["-m", "scalene", "run", "-o", "profile.json"],
    "Scalene, time only": ["-m", "scalene", "run", "--cpu-only", "-o", "profile.json"],
    "pyinstrument": ["-m", "pyinstrument", "-o", "profile.txt"],
}


def _seconds(tool: str, folder: str, **variables: str) -> float:
    """Infinite for a peer that fails."""
    command = [sys.executable, *_TOOLS[tool], "job.py"]
    environment = os.environ | {"OMP_NUM_THREADS": "1"} | variables
    is_peer = tool not in ("plain", "proflens")
    start = time.perf_counter()
    ended = subprocess.run(command, cwd=folder, env=environment, check=not is_peer, capture_output=True)
    if ended.returncode:
        print(f"{tool} ended with status {ended.returncode}", file=sys.stderr)
    return math.inf if ended.returncode else time.perf_counter() - start


def rows() -> list[Row]:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "job.py").write_text(_JOB)
        _seconds("plain", folder)  # downloads the model
        rounds = [
            {tool: _seconds(tool, folder, HF_HUB_OFFLINE="1") for tool in _TOOLS} for _ in range(_ROUNDS)
        ]
    best = {tool: min(times[tool] for times in rounds) for tool in _TOOLS}
    slower = {
        tool: f"{spent / best['plain']:.2f}x" if spent < math.inf else "crashed"
        for tool, spent in best.items()
    }
    peers = "; ".join(f"{tool}: {slower[tool]}" for tool in list(_TOOLS)[2:])
    work = f"Fine-tuning distilgpt2, {best['plain']:.0f} s with its imports, whole process"
    return [Row(17, work, slower["proflens"], peers, "", None)]
