"""Arrow's pool, and the names and savings of data frames, with the real libraries."""

import pandas  # noqa: F401
import pyarrow as pa
import pyarrow.compute
import pyarrow.parquet
import pytest
from memory_programs import margin, profile, tagged, with_advice
from memory_programs import measure as measure
from programs import MIB, findings

from proflens.analysis.source import scopes
from proflens.analysis.source.reflection import Reflection

pytestmark = pytest.mark.usefixtures("unhurried")

HELPERS = """\
import weakref, numpy as np, pandas as pd, pyarrow as pa, pyarrow.parquet as pq
def column():
    return pa.repeat(1.5, 2**20)
def table():
    return pa.table({"x": column(), "y": column()})
def frame():
    return pd.DataFrame({"x": np.ones(2**20), "y": np.arange(2**20)})
def spike():
    return np.ones(2**23).sum()
def main():
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "program.py"


def function(body):
    return HELPERS + "".join(f"    {line}\n" for line in body.split("\n")) + "result = main()\n"


@pytest.mark.parametrize("backend", pa.supported_memory_backends())
def test_each_of_arrows_pools_gives_the_bytes_that_it_counts_itself(path, backend):
    source = """
        import pyarrow as pa
        before = pool.bytes_allocated()
        first = pa.allocate_buffer(5 * 2**20, pool)  # FIRST
        second = pa.allocate_buffer(2**20, pool, resizable=True)
        second.resize(7 * 2**20)  # SECOND
        result = pool.bytes_allocated() - before, pool.backend_name
        del first, second
        pa.allocate_buffer(11 * 2**20, pool)
        """
    report = profile(path, source, pool=getattr(pa, f"{backend}_memory_pool")())
    memory = report["memory"]["cpu"]
    assert report["result"] == (12 * MIB, backend)
    assert 12 * MIB <= memory["peak"] <= 13.5 * MIB
    blocks = [(block["bytes"], block["line"]) for block in memory["blocks"] if block["bytes"] > MIB]
    assert blocks[:2] == [(7 * MIB, tagged(path, "SECOND")), (5 * MIB, tagged(path, "FIRST"))]


@pytest.mark.parametrize(
    ("body", "edit", "mib"),
    [
        ("a = table()  # HERE", "del a", 16),
        ("a = column()  # HERE", "del a", 8),
        ("a = table().to_batches()[0]  # HERE", "del a", 16),
        ("a = frame()  # HERE", "del a", 16),
        ("a = frame()\na.flags, a['x'].sum()  # HERE", "del a", 16),
        ("a = frame()['x']  # HERE", "del a", 8),
        ("a = table().to_pandas()  # HERE", "del a", 16),
        ("a = pd.Series(pd.arrays.ArrowExtensionArray(column()))  # HERE", "del a", 8),
        ("a = [frame(), table()]  # HERE", "del a", 32),
        ("a = table()\nb = a.slice(5)  # HERE", "del a, b", 16),
        ("a = table()\nb = a['x']  # HERE\nspike()\nreturn len(b)", "del a", 8),
        ("a = pa.chunked_array([pa.repeat(1.5, 2**14) for _ in range(128)])  # HERE", "del a", 16),
    ],
)
def test_a_dead_frame_is_named_and_its_saving_is_kept(path, body, edit, mib):
    source = function(body + "\nspike()")
    before = profile(path, source)
    (finding,) = findings(before, "saving")
    assert (finding["edit"], finding["line"]) == (edit, tagged(path, "HERE"))
    assert finding["bytes"] + margin() == pytest.approx(mib * MIB, abs=256 * 1024)
    assert before["memory"]["cpu"]["blocks"][1]["name"] == "a"
    after = profile(path.with_name("edited.py"), with_advice(source, finding))
    assert before["memory"]["cpu"]["peak"] - after["memory"]["cpu"]["peak"] >= finding["bytes"]


@pytest.mark.parametrize(
    "body",
    [
        "a = table()\nb = a.slice(5)",
        "a = table()\nb = a.to_batches()",
        "a = column()\nb = a.to_numpy()",
        "a = column()\nb = pa.table([a], ['x']).to_reader()",
        "b = np.ones(2**20)\na = pa.array(b)",
        "a = frame()\nb = a.iloc[5:]",
        "a = frame()\nb = a.groupby('x')",
        "a = frame()\nb = [weakref.ref(a)]",
        "a = frame()\nb = 'y < @a.size'\npd.DataFrame({'y': [1]}).query(b)",
    ],
)
def test_a_frame_whose_memory_is_still_used_is_no_saving(path, body):
    found = findings(profile(path, function(body + "\nspike()\nreturn id(b)")), "saving")
    assert [finding["edit"] for finding in found] == []


def test_a_peak_that_arrows_own_threads_make_has_a_saving(path):
    file = path.with_name("part.parquet")
    pyarrow.parquet.write_table(pa.table({name: pa.repeat(1.5, 2**20) for name in "wxyz"}), file)
    report = profile(path, function(f"a = frame()  # HERE\nreturn len(pq.read_table({str(file)!r}))"))
    assert [(f["edit"], f["line"]) for f in findings(report, "saving")] == [("del a", tagged(path, "HERE"))]


@pytest.mark.parametrize("measure", ["samples"], indirect=True)
@pytest.mark.parametrize(
    ("outside", "statement", "is_used"),
    [
        ("", "df.query('k in @vip')", True),
        ("", "df.query(FILTER)", True),
        ("", "df.query(expr=text)", True),
        ("", "pd.eval(f'{name} * 2')", True),
        ("import numexpr as ne", "ne.evaluate('vip * 2')", True),
        ("from numexpr import evaluate as fast", "fast(text)", True),
        ("import duckdb", "con.execute(SQL)", True),
        ("import duckdb", "duckdb.sql('summarize vip')", True),
        ("import polars as pl", "pl.SQLContext(register_globals=True)", True),
        ("SQL = 'select * FROM vip'", "engine.run(SQL)", True),
        ("FORMULA = 'y ~ x + log(vip)'", "fit(FORMULA, df)", True),
        ("", "store.select('df', where='index > vip')", True),
        ("def show(text):\n    return eval(text, sys._getframe(1).f_locals)", "show(text)", True),
        ("def pick(df, text):\n    return df.query(text, level=1)", "pick(df, text)", True),
        ("", "'{vip}'.format(**locals())", True),
        ("", "pointer = vip.ctypes.data", True),
        ("", "kernel(vip[1:].data_ptr())", True),
        ("", "df.query('k > 3')", False),
        ("", "model.eval(), evaluate(model), print('vip')", False),
        ("import sqlite3", "con.execute(SQL)", False),
        ("import duckdb", "duckdb.sql('select * from other')", False),
    ],
)
def test_variables_that_are_used_out_of_sight(outside, statement, is_used):
    module = scopes.parse(f"{outside}\ndef main():\n    {statement}")
    hidden = Reflection([module]).hidden_uses(module.body[-1])
    assert (hidden is None or "vip" in hidden) == is_used
