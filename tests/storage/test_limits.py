"""Small files that would expand hugely or never end, read under a cap of 3 GB and 20 s of CPU time."""

import gzip
import json
import os
import pickle
import shutil
import sqlite3
from contextlib import closing

import pytest
from fuzzing import KEPT
from programs import Sandbox
from tracing import span

import proflens
from proflens.storage.job_logs import read_job

EVENT = json.dumps(span("aten::add", 1, 1)).encode() + b","
ENDLESS = (
    "with recursive c(row, text) as (select 0, 'x' union all select row + 1, 'x' from c) select * from c"
)


def packed(head, body, times, tail):
    return gzip.compress(head) + gzip.compress(body) * times + gzip.compress(tail)


def snapshot_of_one_list():
    blocks = [{"size": 1, "state": "inactive"}] * 30_000
    return pickle.dumps({"segments": [{"total_size": 1, "blocks": blocks}] * 30_000})


FILES = {
    "blanks": (
        lambda: packed(b'{"traceEvents":[', b" " * 2**22, 4000, b"]}"),
        "expands to more than 200 times",
    ),
    "events": (lambda: packed(b"[", EVENT * 20_000, 3000, b"{}]"), "expands to more than 200 times"),
    "pickle": (lambda: packed(b"\x80\x04", b"N0" * 2**21, 1000, b"."), "expands to more than 200 times"),
    "discarding": (lambda: b"\x80\x04" + b"N0" * 2**22 + b".", "more than 10,000 instructions"),
    "repeating": (snapshot_of_one_list, "more than 10,000,000 blocks and events"),
    "deep": (
        lambda: json.dumps([span("a", n, 10**5 - 2 * n) for n in range(10_002)]).encode(),
        "more than 10,000 events inside one another",
    ),
    "devices": (
        lambda: json.dumps([span("k", 1, 1, "kernel", device=n) for n in range(1025)]).encode(),
        "more than 1,024 devices",
    ),
}
PROFILES = {
    "line": ("update lines set line = 2000000000", "over 2,000,000, the limit"),
    "view": (f"drop table notices; create view NOTICES as {ENDLESS}", "notices is not a plain table"),
    "computed": (
        "alter table sources drop text; alter table sources add text as (hex(zeroblob(400000000)))",
        "sources has a computed column",
    ),
    "blocks": (
        "with recursive n(i) as (select 0 union all select i + 1 from n where i < 9000) "
        "insert into column_blocks select 'samples', 0, 'stack', 65536, 0, 0, x'' from n",
        "expands to more than 200 times",
    ),
}
CAPPED = """
    import resource, sys
    from proflens.cli import main
    resource.setrlimit(resource.RLIMIT_AS, (3 * 10**9,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
    print(*(main(["report", name]) for name in sys.argv[1:]))
"""


def edited(path, statements):
    shutil.copy(KEPT / "sampled.proflens", path)
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.executescript(statements)
    return path


def test_each_is_refused_in_one_line(tmp_path):
    for name, (content, _) in FILES.items():
        (tmp_path / name).write_bytes(content())
    for name, (statements, _) in PROFILES.items():
        edited(tmp_path / name, statements)
    sandbox, expected = Sandbox(tmp_path), FILES | PROFILES
    result = sandbox.python(sandbox.write("capped.py", CAPPED), *expected)
    assert result.stdout.split() == ["2"] * len(expected)
    for line, (name, (_, words)) in zip(result.stderr.splitlines(), expected.items(), strict=True):
        assert line.startswith(f"proflens: {name} ") and words in line


def test_a_users_own_views_and_indices_do_no_harm(tmp_path):
    path = edited(tmp_path / "own", f"create view mine as {ENDLESS}; create index by_line on lines (line)")
    assert proflens.load(path).to_dict() == proflens.load(KEPT / "sampled.proflens").to_dict()


@pytest.mark.parametrize("kind", ["sparse", "pipe"])
def test_a_log_without_an_end_is_skipped(tmp_path, kind):
    path = tmp_path / "host@1.log"
    if kind == "pipe":
        os.mkfifo(path)
    else:
        path.touch()
        os.truncate(path, 2**33)
    (notice,) = read_job(str(tmp_path)).notices
    assert ("is not a file" if kind == "pipe" else "more than 4 GiB") in notice
