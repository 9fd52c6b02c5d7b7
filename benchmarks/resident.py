"""A line's resident rise, whatever the allocator, beside the kernel's figure and memray's."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import memray
from harness import Row

import proflens

_MIB = 2**20
# The work, what comes before it, and the line.
_CASES = [
    ("numpy, filled", "import numpy as np", "np.ones(40_000_000)"),
    ("numpy, never written", "import numpy as np", "np.zeros(40_000_000)"),
    (
        "pandas' strings",
        "import numpy as np, pandas as pd; notes = pd.DataFrame({'note': ['x' * 240] * 1000})",
        "notes.take(np.arange(1_000_000) % 1000)",
    ),
    ("pyarrow", "import pyarrow as pa; pa.repeat(1.5, 1)", "pa.repeat(1.5, 40_000_000)"),
    (
        "a polars join",
        "import numpy as np, polars as pl; keys = pl.DataFrame({'k': np.arange(10_000) % 10, 'x': 1.5})",
        "keys.join(keys, on='k')",
    ),
    (
        "a DuckDB table",
        "import duckdb; database = duckdb.connect()",
        "database.execute('create table numbers as select range a, range * 3 b from range(16_000_000)')",
    ),
    (
        "shared memory",
        "import mmap, numpy as np; shared = np.frombuffer(mmap.mmap(-1, 300 << 20))",
        "shared.fill(1)",
    ),
]
_PROGRAM = """\
import json, time
{before}
def status():
    fields = dict(text.split(":") for text in open("/proc/self/status"))
    return {{name: int(value.split()[0]) << 10 for name, value in fields.items() if "kB" in value}}
time.sleep(0.1)
open("/proc/self/clear_refs", "w").write("5"); start = status()
kept = {line}
end = status()
print(json.dumps(end["VmHWM"] - end["RssFile"] - start["RssAnon"] - start["RssShmem"]))
"""
_LINE = 8


def _kernels_rise(folder: str, *tool: str) -> int:
    """By its high-water mark, which the program resets just before the line."""
    command = [sys.executable, "-m", *tool, "program.py"]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True)
    return int(json.loads(result.stdout))


def _ours(folder: str) -> tuple[int, int]:
    truth = _kernels_rise(folder, "proflens", "run", "-q")
    lines = proflens.load(os.path.join(folder, "program.proflens")).to_dict()["lines"]
    return sum(line["resident"]["rise"] for line in lines if line["line"] == _LINE), truth


def _memrays(folder: str) -> tuple[int, int]:
    """What it has under the line at its peak."""
    truth = _kernels_rise(folder, "memray", "run", "-q", "-o", "capture")
    records = memray.FileReader(os.path.join(folder, "capture")).get_high_watermark_allocation_records(False)
    found = (
        r for r in records if any(f.endswith("program.py") and n == _LINE for _, f, n in r.stack_trace())
    )
    return sum(record.size for record in found), truth


def _written(found: int, truth: int) -> str:
    return f"{found / _MIB:,.0f} of {max(truth, 0) / _MIB:,.0f} MiB"


def rows() -> list[Row]:
    table = []
    for work, before, line in _CASES:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "program.py").write_text(_PROGRAM.format(before=before, line=line))
            (found, truth), peer = _ours(folder), _memrays(folder)
        met = abs(found - truth) <= max(0.05 * truth, 8 * _MIB)
        ours, theirs = _written(found, truth), f"memray: {_written(*peer)}"
        table.append(Row(22, f"A line's resident rise: {work}", ours, theirs, "5% or 8 MiB", met))
    return table
