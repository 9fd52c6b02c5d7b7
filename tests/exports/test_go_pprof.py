"""The pprof export in the real `go tool pprof`. `make test-pprof` installs it."""

import dataclasses
import re
import shutil
import subprocess

import handmade
import pytest
from handmade import FILE, SOURCE
from sampled_job import FUNCTIONS, PAD, sampled

import proflens

pytestmark = pytest.mark.skipif(not shutil.which("go"), reason="no `go` is on PATH: run `make test-pprof`")


@pytest.fixture
def pprof(export):
    """What it prints for a profile. It must have no complaint."""

    def run(profile, *flags):
        command = ["go", "tool", "pprof", "-unit=ms", "-nodefraction=0", *flags]
        done = subprocess.run([*command, export(profile, "pprof", name="job.pb.gz")], capture_output=True)
        complaints = [line for line in done.stderr.splitlines() if not line.endswith(b"as range, not regexp")]
        assert (done.returncode, complaints) == (0, [])
        return done.stdout.decode()

    return run


def top(output):
    """By name, the milliseconds without callees and with them."""
    rows = re.findall(r"^ *([\d.]+)\w* +\S+% +\S+% +([\d.]+)\w* +\S+%  (.*)", output, re.MULTILINE)
    return {name: (float(flat), float(cumulative)) for flat, cumulative, name in rows}


def test_functions_have_their_work_and_a_parked_thread_has_none(pprof):
    assert top(pprof(sampled(), "-top")) == {
        "<module>": (0, 1000),
        "import numpy": (100, 100),
        "main": (100, 900),
        "smooth": (200, 800),
        "pad": (200, 200),
        "DOUBLE_multiply": (300, 300),
        "[_multiarray_umath.so]": (100, 100),
    }


def test_lines(pprof):
    found = top(pprof(sampled(), "-top", "-lines"))
    assert found[f"smooth {FILE}:7"] == (198, 598)
    assert found[f"pad {PAD}:512"] == (200, 200)


def test_a_state_picks_its_waits(pprof):
    found = top(pprof(sampled(), "-top", "-sample_index=wall", "-tagfocus=state=lock"))
    assert found == {"Queue.get": (1000, 1000)}


@pytest.mark.parametrize(("rank", "function"), [(0, "smooth"), (1, "sharpen")])
def test_a_rank_is_picked_by_its_number(pprof, rank, function):
    others = (*FUNCTIONS[:4], ("user", "sharpen", FILE, 4), *FUNCTIONS[5:])
    job = handmade.together(sampled(rank=0), sampled(others, rank=1, pid=42))
    found = top(pprof(job, "-top", f"-tagfocus=rank={rank}"))
    assert (found["<module>"], found[function]) == ((0, 1000), (200, 800))


def test_a_shared_library_is_picked_by_its_name(pprof):
    found = top(pprof(sampled(), "-top", "-focus=_multiarray_umath"))
    assert (found["DOUBLE_multiply"], found["smooth"]) == ((300, 300), (0, 400))


def test_a_listing_has_the_source_and_no_binary(pprof, tmp_path):
    (tmp_path / "job.py").write_text(SOURCE)
    (tmp_path / "_multiarray_umath.so").write_bytes(b"\x7fELF\n")
    listing = pprof(sampled(), "-list=smooth|DOUBLE", "-trim_path=/project", f"-source_path={tmp_path}")
    rows = re.findall(r"^ *(\S+) +(\d+ms) +(\d+):(.*)", listing, re.MULTILINE)
    lines = SOURCE.split("\n")
    assert rows == [
        (".", "200ms", "5", lines[4]),
        ("198ms", "598ms", "7", lines[6]),
        ("2ms", "2ms", "8", lines[7]),
    ]
    assert re.findall(r"^ROUTINE =+ (\S+)", listing, re.MULTILINE) == ["smooth"]


def test_notices_are_comments(pprof):
    tables = dataclasses.replace(sampled(), notices=("One was lost.", "So was another."))
    assert pprof(tables, "-comments").splitlines() == list(tables.notices)


def test_traced_calls_are_net_of_overhead(pprof):
    assert top(pprof(handmade.job(), "-top")) == {"main": (100, 900), "smooth": (800, 800)}


def test_a_real_recording_agrees_with_its_report(pprof, sandbox):
    report = sandbox.run("import time\ndef nap():\n    time.sleep(0.3)\nnap()")
    (line,) = (row for row in report["lines"] if row["line"] == 3)
    found = top(pprof(proflens.load(sandbox.folder / "program.proflens"), "-top", "-sample_index=wall"))
    assert found["nap"][1] == pytest.approx(line["time_ns"] / 1e6, abs=0.01)
