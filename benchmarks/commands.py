"""Running a script under each profiler, as its users would."""

import importlib.util
import math
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

_PYTHON = [sys.executable]
PY_SPY = shutil.which("py-spy", path=os.path.dirname(sys.executable)) or shutil.which("py-spy")

# Each writes to `profile`, in the working folder.
TOOLS = {"plain": _PYTHON, "proflens": [*_PYTHON, "-m", "proflens", "run", "-q", "-o", "profile"]}
if PY_SPY:
    TOOLS["py-spy"] = [PY_SPY, "record", "--format", "raw", "-o", "profile", "--", *_PYTHON]
if importlib.util.find_spec("pyinstrument"):
    TOOLS["pyinstrument"] = [*_PYTHON, "-m", "pyinstrument", "-r", "json", "-o", "profile"]
if importlib.util.find_spec("memray"):
    TOOLS["memray"] = [*_PYTHON, "-m", "memray", "run", "--quiet", "--force", "-o", "profile"]
if sys.version_info >= (3, 15):
    TOOLS["profiling.sampling"] = [
        *_PYTHON,
        "-m",
        "profiling.sampling",
        "run",
        "--collapsed",
        "-o",
        "profile",
    ]
PEERS = list(TOOLS)[2:]


class Run(NamedTuple):
    seconds: float
    output: str

    def figures(self, word: str) -> list[float] | None:
        """What the script printed after this word."""
        lines = (line.split() for line in self.output.splitlines())
        return next(([float(n) for n in words[1:]] for words in lines if words[:1] == [word]), None)


def run(tool: str, folder: Path, *script: object, limit: float | None = None, **variables: str) -> Run | None:
    """None for a peer that fails, or is still running at the limit."""
    log, start = folder / "output", time.perf_counter()
    (folder / "profile").unlink(missing_ok=True)
    with (
        log.open("wb") as output,
        subprocess.Popen(
            [*TOOLS[tool], *map(str, script)],
            cwd=folder,
            env=os.environ | variables,
            stdout=output,
            stderr=output,
            start_new_session=True,
        ) as job,
    ):
        try:
            job.wait(limit)
        except subprocess.TimeoutExpired:
            os.killpg(job.pid, signal.SIGKILL)
            return None
    result = Run(time.perf_counter() - start, log.read_text(errors="replace"))
    if job.returncode and tool not in PEERS:
        raise RuntimeError(f"{tool} ended with status {job.returncode}:\n{result.output}")
    # py-spy's own status is often 1, when it fails to reap a script that has ended well.
    return result if (folder / "profile").exists() or tool == "plain" else None


def as_ratio(ratio: float) -> str:
    return f"{ratio:.2f}x" if ratio < math.inf else "did not finish"
