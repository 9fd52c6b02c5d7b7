"""A whole real job, from the start of Python to the saved profile, beside Scalene and pyinstrument."""

import math
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import Row

_ROUNDS = 2
_PATIENCE = 5  # times the first plain run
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
_PEERS = list(_TOOLS)[2:]


def _seconds(tool: str, folder: str, limit: float | None = None, **variables: str) -> float:
    """Infinite for a peer that fails, or is still running at the limit."""
    command = [sys.executable, *_TOOLS[tool], "job.py"]
    environment = os.environ | {"OMP_NUM_THREADS": "1"} | variables
    start, log = time.perf_counter(), Path(folder, "log")
    with (
        log.open("wb") as output,
        subprocess.Popen(
            command, cwd=folder, env=environment, stdout=output, stderr=output, start_new_session=True
        ) as job,
    ):
        try:
            job.wait(limit)
        except subprocess.TimeoutExpired:
            print(f"{tool} did not end within {limit:.0f} s", file=sys.stderr)
        finally:
            if job.returncode is None:
                os.killpg(job.pid, signal.SIGKILL)
    if not job.returncode:
        return time.perf_counter() - start
    if tool not in _PEERS:
        raise RuntimeError(f"{tool} ended with status {job.returncode}:\n{log.read_text()}")
    print(f"{tool} ended with status {job.returncode}", file=sys.stderr)
    return math.inf


def rows() -> list[Row]:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "job.py").write_text(_JOB)
        limit = _PATIENCE * _seconds("plain", folder)  # which downloads the model
        rounds = [
            {tool: _seconds(tool, folder, limit, HF_HUB_OFFLINE="1") for tool in _TOOLS}
            for _ in range(_ROUNDS)
        ]
    best = {tool: min(times[tool] for times in rounds) for tool in _TOOLS}
    slower = {
        tool: f"{spent / best['plain']:.2f}x" if spent < math.inf else "did not finish"
        for tool, spent in best.items()
    }
    peers = "; ".join(f"{tool}: {slower[tool]}" for tool in _PEERS)
    work = f"Fine-tuning distilgpt2, {best['plain']:.0f} s with its imports, whole process"
    return [Row(17, work, slower["proflens"], peers, "", None)]
