import copy
import dataclasses
import math
import os
import pickle
import random
import sqlite3
import threading
from contextlib import closing

import numpy as np
import pytest
from handmade import FILE, MIB, MS, built, call, events, job, line, report, spread, together
from sampled_job import sampled

import proflens
from proflens import Profile, ProflensError
from proflens.model import rows, streams
from proflens.model.builder import TABLE_TYPES
from proflens.storage import columns, versions
from proflens.storage.profile_file import read_profile, write_profile


def contents(tables):
    def plain(row):
        if not isinstance(row, streams.Stream):
            return row
        values = dataclasses.asdict(row).items()
        return {k: (v.dtype, v.tobytes()) if isinstance(v, np.ndarray) else v for k, v in values}

    return {name: [plain(row) for row in getattr(tables, name)] for name in TABLE_TYPES}


def with_streams():
    numbers = np.array([5, streams.ABSENT, -3])
    of_events = dict.fromkeys(
        ("time_ns", "address", "bytes", "allocated", "reserved", "call", "place"), numbers
    )
    other = built(
        call(1, None, "odd \udcff\0 name", timeline=True, metrics={"cpu \udc80": spread(1.5, 2.5, unit="%")}),
        events((1, 0, 1, 10, 5, 0)),
        events(),
        streams.CallMetric(process=0, name="m", unit="", serial=np.arange(2), value=np.array([0.5, np.nan])),
        streams.MemoryEvents(process=0, device="cuda:1", places=(("/\udce9.py", 3),) * 6, **of_events),
        rows.Source("12", "1e3"),
        measures=("time", "memory"),
        complete=False,
    )
    return dataclasses.replace(together(job(), other, sampled()), notices=("first", "é \ud800"))


@pytest.fixture
def saved(tmp_path):
    write_profile(with_streams(), tmp_path / "job.proflens")
    return tmp_path / "job.proflens"


def sql(path, statement):
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        return database.execute(statement).fetchall()


def shifted(stream, column):
    return f"UPDATE column_blocks SET base = base + 9 WHERE (stream, name) = ('{stream}', '{column}')"


@pytest.mark.parametrize("name", ["a?mode=rw", "a#b", "100%41", "é ü", os.fsdecode(b"\xff"), ":memory:"])
def test_everything_survives_under_any_name(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    write_profile(with_streams(), name)
    assert contents(read_profile(name)) == contents(with_streams())
    assert os.listdir() == [name]


def test_a_component_that_is_not_a_number_survives(tmp_path):
    write_profile(built(call(1, None, "f", metrics={"m": spread(math.nan)})), tmp_path / "p")
    assert math.isnan(read_profile(tmp_path / "p").calls[0].metrics["m"].sum)


@pytest.mark.parametrize("length", [0, 1, 1000, 70_000])
@pytest.mark.parametrize("bits", [0, 7, 33, 63])
def test_columns_come_back_exactly(length, bits):
    values = np.random.default_rng(bits).integers(-(2**bits), 2**bits, length)
    for column in (values, np.sort(values), values[::2]):
        assert np.array_equal(columns.decode(list(columns.encode(column)), np.int64), column)


def test_totals_can_be_queried_with_sql(saved):
    query = "SELECT line, time_ns, rise FROM lines JOIN lines_memory USING (row) WHERE hits = 10"
    assert sql(saved, query) == [(7, 600 * MS, 576 * MIB)]
    assert sql(saved, "PRAGMA user_version") == [(2,)]
    assert sql(saved, "SELECT line, json_extract(states, '$.io') FROM lines WHERE states LIKE '%io%'") == [
        (12, 100 * MS)
    ]


def test_a_file_from_before_a_table_or_column_existed_opens(saved):
    sql(saved, "DROP TABLE blocks")
    sql(saved, "DROP TABLE lines_memory")
    sql(saved, "ALTER TABLE lines DROP COLUMN self_ns")
    sql(saved, "ALTER TABLE calls ADD COLUMN from_the_future")
    tables = read_profile(saved)
    assert (tables.blocks, tables.lines[0].memory, tables.lines[0].self_ns) == ((), {}, None)
    assert (tables.lines[0].time_ns, tables.calls) == (100 * MS, with_streams().calls)


def test_an_old_format_is_upgraded_step_by_step_and_the_file_stays_as_it_was(saved, monkeypatch):
    expected = contents(read_profile(saved))
    sql(saved, "ALTER TABLE lines RENAME COLUMN hits TO oldest")
    sql(saved, "PRAGMA user_version = 1")
    before = saved.read_bytes()
    steps = ["ALTER TABLE lines RENAME oldest TO older", "ALTER TABLE lines RENAME older TO hits"]
    monkeypatch.setattr(versions, "UPGRADES", steps)
    tables = read_profile(saved)
    assert (contents(tables), saved.read_bytes()) == (expected, before)
    write_profile(tables, saved)
    assert (sql(saved, "PRAGMA user_version"), contents(read_profile(saved))) == ([(3,)], expected)


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("PRAGMA user_version = 3", "written by a newer proflens"),
        ("PRAGMA user_version = 0", "an SQLite database, but not a proflens profile"),
        ("PRAGMA application_id = 0", "an SQLite database, but not a proflens profile"),
        ("UPDATE lines SET hits = 'many'", "damaged"),
        ("ALTER TABLE lines DROP COLUMN hits", "damaged"),
        ("DELETE FROM processes", "damaged: .* unknown process"),
        ("UPDATE calls SET parent = id", "damaged: .* unknown parent"),
        (shifted("stacks", "parent"), "damaged: a stack names an unknown parent"),
        (shifted("stacks", "function"), "damaged: a stack names an unknown function"),
        (shifted("samples", "stack"), "damaged: a sample names an unknown stack"),
        (shifted("samples", "state"), "damaged: a sample names an unknown state"),
        ("UPDATE native_times SET stack = 99", "damaged: a native function names an unknown stack"),
        ("UPDATE column_blocks SET data = x'0102'", "damaged"),
        ("DELETE FROM column_blocks WHERE name = 'serial'", "damaged"),
    ],
)
def test_a_changed_database_is_refused(saved, statement, message):
    sql(saved, statement)
    with pytest.raises(ProflensError, match=f"job.proflens .*{message}"):
        proflens.load(saved)


@pytest.mark.parametrize(("kept", "message"), [(0, "empty"), *((n, "cut short") for n in (5, 99, 4096, -1))])
def test_a_cut_file_is_refused(saved, kept, message):
    saved.write_bytes(saved.read_bytes()[:kept])
    with pytest.raises(ProflensError, match=f"job.proflens is {message}"):
        proflens.load(saved)


def test_damage_anywhere_gives_one_line_or_a_report(saved):
    whole, rng, refused = saved.read_bytes(), random.Random(1), 0
    used = [place for place, byte in enumerate(whole) if byte]
    for _ in range(60):
        damaged = bytearray(whole)
        damaged[rng.choice(used)] = rng.randrange(256)
        saved.write_bytes(damaged)
        try:
            tables = proflens.load(saved)._tables
        except ProflensError as error:
            assert str(error).isprintable() and "job.proflens" in str(error)
            refused += 1
        else:
            assert report(tables, format="json")
    assert refused > 10


def test_other_files_are_refused(tmp_path):
    (tmp_path / "script.py").write_text("print(1)")
    for name, message in [
        ("script.py", "is not a proflens profile"),
        ("no", "no such file"),
        ("", "no file in"),
    ]:
        with pytest.raises(ProflensError, match=message):
            proflens.load(tmp_path / name)


def test_a_folder_loads_what_it_can(tmp_path):
    for name in "abc":
        write_profile(job(), tmp_path / name)
    os.truncate(tmp_path / "c", 5000)
    found = proflens.load(tmp_path).to_dict()
    assert (len(found["processes"]), found["lines"][0]["hits"]) == (2, 2)
    assert "c is cut short" in found["notices"][0]


def test_a_file_named_twice_counts_once(saved):
    assert proflens.load(saved, str(saved)).to_dict() == proflens.load(saved).to_dict()


def test_a_profile_loads_from_a_pipe(saved):
    fifo = saved.with_name("fifo")
    os.mkfifo(fifo)
    writer = threading.Thread(target=fifo.write_bytes, args=[saved.read_bytes()])
    writer.start()
    assert contents(proflens.load(fifo)._tables) == contents(with_streams())
    writer.join()


def test_a_profile_is_an_immutable_value(tmp_path):
    profile = Profile(job())
    with pytest.raises(AttributeError):
        profile._tables = None
    profile.to_dict()["lines"][0]["memory"].clear()
    profile.save(tmp_path / "no_extension")
    copies = (
        pickle.loads(pickle.dumps(profile)),
        copy.deepcopy(profile),
        proflens.load(tmp_path / "no_extension"),
    )
    for other in (profile, *copies):
        assert other.to_dict() == Profile(job()).to_dict()
    assert repr(profile) == "<Profile: 1.70 s, 8 lines, 2 call nodes, cpu peak 1.00 GiB>"
    assert str(profile) + "\n" == report(job())


def test_numpy_integers_in_rows_are_saved_as_integers(tmp_path):
    block = rows.Block(process=0, device="cpu", bytes=np.int64(8), file=FILE, shape=(np.int64(2),))
    write_profile(built(block, line(1, "f", 1, hits=np.int64(3))), tmp_path / "p")
    tables = read_profile(tmp_path / "p")
    assert (tables.blocks[0].bytes, tables.blocks[0].shape, tables.lines[0].hits) == (8, (2,), 3)
