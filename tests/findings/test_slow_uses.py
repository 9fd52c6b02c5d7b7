"""Each entry of the table of libraries' slow uses, against the real library, and beside its fix."""

import importlib
import runpy
import textwrap

import pytest
from running import FULL
from twins import alarms

import proflens
from proflens.findings.libraries import SLOW_USES

_PANDAS = "import numpy as np, pandas as pd\n"
_TABLE = _PANDAS + "df = pd.DataFrame({'a': np.arange(3000.0), 'k': np.arange(3000) % 300})"
_DATES = _PANDAS + "dates = pd.Series(pd.date_range('2020', periods=500).strftime('%b %d, %y %I:%M%p'))"
_WORDS = "open('vocab.txt', 'w').write('[UNK]\\n[CLS]\\n[SEP]\\na\\nb')"

# Words of the finding, the modules that it needs, the set-up, the slow use and its fix.
CASES = {
    "iterrows": (
        "row by row",
        "pandas",
        _TABLE,
        "sum(row['a'] for _, row in df.iterrows())",
        "df['a'].sum()",
    ),
    "apply": (
        "row by row",
        "pandas",
        _TABLE,
        "df.apply(lambda row: row.a * row['k'], axis=1)",
        "df.a * df.k",
    ),
    "loc": ("row by row", "pandas", _TABLE, "[df.loc[i, 'a'] for i in df.index]", "df['a'].tolist()"),
    "groups": (
        "small pandas groups",
        "pandas",
        _TABLE,
        "df.groupby('k')['a'].transform(lambda group: group - group.mean())",
        "df['a'] - df.groupby('k')['a'].transform('mean')",
    ),
    "filter": (
        "searches a whole pandas column",
        "pandas",
        _TABLE,
        "[df[df['k'] == k] for k in range(300)]",
        "df.groupby('k').indices",
    ),
    "dates": (
        "dates one at a time",
        "pandas",
        _DATES,
        "[pd.to_datetime(day, format='%b %d, %y %I:%M%p') for day in dates.tolist()]",
        "pd.to_datetime(dates, format='%b %d, %y %I:%M%p')",
    ),
    "guessing": (
        "guess the format",
        "pandas",
        _DATES,
        "pd.to_datetime(dates, format='mixed')",
        "pd.to_datetime(dates, format='%b %d, %y %I:%M%p')",
    ),
    "polars": (
        "polars column",
        "polars",
        "import polars as pl; s = pl.Series(range(100_000))",
        "s.map_elements(lambda x: divmod(x, 7)[0], return_dtype=pl.Int64)",
        "s // 7",
    ),
    "vectorize": (
        "has NumPy call",
        "numpy",
        "import numpy as np; a = np.ones(100_000)",
        "np.vectorize(lambda x: x + 1)(a)",
        "a + 1",
    ),
    "predict": (
        "scikit-learn",
        "sklearn",
        "import numpy as np; from sklearn.linear_model import Ridge\n"
        "x = np.eye(300); model = Ridge().fit(x, x[0])",
        "[model.predict(row[None]) for row in x]",
        "model.predict(x)",
    ),
    "anomaly": (
        "anomaly detection",
        "torch",
        "import torch; x = torch.ones(9, requires_grad=True)",
        "with torch.autograd.set_detect_anomaly(True): (x * x).sum()",
        "(x * x).sum()",
    ),
    "tensor": (
        "tensor from a list",
        "torch",
        "import numpy as np, torch; arrays = list(np.ones((300, 1000)))",
        "torch.tensor(arrays)",
        "torch.from_numpy(np.stack(arrays))",
    ),
    "loading": (
        "loads a pretrained",
        "transformers",
        "import transformers as t\n"
        "config = t.BertConfig(vocab_size=9, hidden_size=12, num_hidden_layers=1, intermediate_size=8)\n"
        "t.BertModel(config).save_pretrained('model')",
        "[t.BertModel.from_pretrained('model') for _ in range(12)]",
        "[model for model in [t.BertModel.from_pretrained('model')] * 12]",
    ),
    "tokenizer": (
        "written in Python",
        "transformers",
        f"import transformers as t; {_WORDS}\n"
        "slow, fast = t.BertTokenizerLegacy('vocab.txt'), t.BertTokenizer('vocab.txt')",
        "slow('a b ' * 2000)",
        "fast('a b ' * 2000)",
    ),
    "certificates": (
        "certificates",
        "ssl",
        "import ssl; context = ssl.create_default_context()",
        "for _ in range(12):\n    ssl.create_default_context()",
        "[context.cert_store_stats() for _ in range(12)]",
    ),
    "commit": (
        "commits",
        "sqlite3",
        "import sqlite3; db = sqlite3.connect('rows.db'); db.execute('CREATE TABLE t (x)')",
        "for n in range(300):\n    db.execute('INSERT INTO t VALUES (1)')\n    db.commit()",
        "db.executemany('INSERT INTO t VALUES (?)', zip(range(30_000)))\ndb.commit()",
    ),
}
IN_EVERY_RUN = ("iterrows", "vectorize")


def _alarms(path, variables, use, seconds):
    path.write_text(f"import time\nend = time.thread_time() + {seconds}\nwhile time.thread_time() < end:\n")
    path.write_text(path.read_text() + textwrap.indent(use, "    "))
    with proflens.record() as run:
        runpy.run_path(str(path), variables)
    return alarms(run.profile.to_dict())


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", CASES if FULL else IN_EVERY_RUN)
def test_it_is_found_and_its_fix_is_not(name, tmp_path, monkeypatch):
    words, module, set_up, slow, fixed = CASES[name]
    importlib.import_module(module)
    monkeypatch.chdir(tmp_path)
    exec(set_up, variables := {})
    exec(slow, variables)
    finding, *others = _alarms(tmp_path / "slow.py", variables, slow, 0.6)
    assert others == []
    assert words in finding["message"] and finding["line"] >= 4
    assert _alarms(tmp_path / "fixed.py", variables, fixed, 0.4) == []


def test_each_entry_has_a_case():
    assert [use.does for use in SLOW_USES if not any(case[0] in use.does for case in CASES.values())] == []
