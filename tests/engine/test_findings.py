"""The peak's blocks, savings and growth, with numpy alone: frames are read differently on every Python."""

import ctypes
import signal
import threading

import numpy as np
import pytest
from memory_programs import SEEDS, check_advice, margin, printed_promise, profile, tagged, with_advice
from memory_programs import measure as measure
from programs import MIB, findings

from proflens.findings.memory import saving
from proflens.recorder.probes.memory_inspector import growth, heap, names

pytestmark = pytest.mark.usefixtures("unhurried")

HELPERS = """\
import numpy as np
def big(mib=8):
    return np.ones(mib * 2**17)
def spike(mib=16):
    return big(mib).sum()
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "program.py"


def function(body):
    lines = "".join(f"    {line}\n" for line in body.split("\n"))
    return f"{HELPERS}def main():\n{lines}result = main()\n"


def test_blocks_at_the_peak_have_the_names_that_they_had_then(path):
    report = profile(
        path,
        """
        import numpy as np
        class Cache:
            def __init__(self):
                self.tables = {"é": np.ones((3, 2**17))}
        def work(grid, cache):
            raw = bytearray(2**21)
            grid = np.sin(np.ones((5, 2**17)) [::-1]).sum() + grid + len(raw)  # PEAK
            return grid
        cache = Cache()
        other = work(np.ones((256, 1024, 4), "float32"), cache)
        done = True
        """,
    )
    memory = report["memory"]["cpu"]
    assert memory["line"] == tagged(path, "PEAK")
    found = {block["expression"]: block for block in memory["blocks"] if block["bytes"] >= MIB}
    described = {text: (block["name"], block["dtype"], block["shape"]) for text, block in found.items()}
    assert described == {
        "np.ones((5, 2**17))": ("temporary", None, None),
        "np.sin(np.ones((5, 2**17)) [::-1])": ("temporary", None, None),
        'np.ones((256, 1024, 4), "float32")': ("grid", "float32", [256, 1024, 4]),
        "np.ones((3, 2**17))": ("cache.tables['é']", "float64", [3, 2**17]),
        "bytearray(2**21)": ("raw", None, None),
    }


def test_looking_keeps_nothing_alive_and_runs_no_code_of_the_program(path):
    report = profile(
        path,
        """
        import weakref, numpy as np
        touched = []
        class Touchy:
            def __getattribute__(self, name):
                touched.append(name)
                return object.__getattribute__(self, name)
            def __len__(self): touched.append("len")
            def __eq__(self, other): touched.append("eq")
        class Rows(list):
            def __iter__(self): touched.append("iter")
            def __reversed__(self): touched.append("reversed")
            def __len__(self): touched.append("len")
        def main():
            freed, holder, rows = [], Touchy(), Rows()
            holder.rows = rows
            for step in range(12):
                rows.append(np.ones(2**17))
                block = np.ones((step + 1) * 2**17)
                reference = weakref.ref(block)
                del block
                freed.append(reference() is None)
            return freed
        result = main(), touched
        """,
    )
    assert report["result"] == ([True] * 12, [])
    assert findings(report, "growth")[0]["holder"] == "rows"


@pytest.mark.parametrize(
    ("body", "edit", "mib"),
    [
        ("a = big()\na.sum()  # HERE\nspike()", "del a", 8),
        ("a = big()\nb = a[:5]  # HERE\nspike()", "del a, b", 8),
        ("b = big()[:5]  # HERE\nspike()", "del b", 8),
        ("a = big()\nb = big()\n(a[0] +\n b[0])  # HERE\nspike(32)", "del a, b", 16),
        ("parts = [big(), big()]  # HERE\nspike(32)", "del parts", 16),
        ("raw = bytes(2**23)  # HERE\nspike()", "del raw", 8),
        ("spike(21)\na = big()  # HERE\nspike()", "del a", 3),
        ("for _ in range(3):\n    out = big()\n    out.sum()  # HERE", "del out", 8),
        ("a = big()\nif not a[0]:\n    return a\nspike()  # HERE", "del a", 8),
        ("a = big()  # HERE\nspike()\ndel a", "a = None", 8),
        ("for _ in range(2):\n    a = big(1)\n    a = big()\n    a.sum()  # HERE\nspike()", "del a", 8),
    ],
)
def test_a_saving_is_offered_and_kept(path, body, edit, mib):
    before = profile(path, function(body))
    (finding,) = findings(before, "saving")
    assert (finding["edit"], finding["line"]) == (edit, tagged(path, "HERE"))
    assert mib * MIB - 128 * 1024 <= finding["bytes"] + margin() <= mib * MIB
    after = profile(path.with_name("edited.py"), with_advice(function(body), finding))
    assert before["memory"]["cpu"]["peak"] - after["memory"]["cpu"]["peak"] >= finding["bytes"]


@pytest.mark.parametrize(
    "body",
    [
        "a = big()\nb = a\nspike()\nb.sum()",
        "a = big()\nb = a[:5]\nspike()\nb.sum()",
        "a = big()\nb = memoryview(a)\nspike()\nlen(b)",
        "a = big()\nkeep = {1: [a]}\nspike()\nlen(keep)",
        "a = big()\nf = lambda: a\nspike()\nf()",
        "a = big()\nfor _ in range(2):\n    a.sum()\n    spike()",
        "a = big()\ntry:\n    spike()\nexcept MemoryError:\n    a.sum()",
        "a = big()\ntry:\n    return spike()\nfinally:\n    a.sum()",
        "a = big()\nspike()\neval('a')",
        "a = big()\nspike()\na += 1",
        "import weakref\na = big()\nr = weakref.ref(a)\nspike()\nr().sum()",
        "global kept\nkept = a = big()\nspike()",
        "a = big()\nfor row in a.reshape(2, -1):\n    spike()",
        "a = big(); spike()",
        "class Noisy:\n    def __del__(self):\n        spike()\na = Noisy()\na = big()",
        "spike(40)\na = big()\nspike()",
    ],
)
def test_no_saving_is_offered(path, body):
    assert findings(profile(path, function(body)), "saving") == []


def test_a_peak_that_only_sinks_stays_in_its_function(path):
    source = """
        import numpy as np
        def work():
            a = np.ones(2**20)
            b = a * 2
            c = np.ones(2**21)  # PEAK
            return c.sum() + b.sum()
        for _ in range(7):
            work()
        """
    (finding,) = findings(profile(path, source), "saving")
    assert finding["next_line"] - tagged(path, "PEAK") in (0, 1)


def test_a_global_is_dead_only_if_no_function_reads_it(path):
    script = HELPERS + "def late():\n    return b.sum()\na = big()\nb = big()\nspike(32)\nlate()\n"
    assert [finding["variables"] for finding in findings(profile(path, script), "saving")] == [["a"]]
    assert findings(profile(path, script, __name__="library"), "saving") == []


@pytest.mark.parametrize("seeds", SEEDS, ids=str)
def test_advice_on_random_programs_saves_what_it_promises(tmp_path, seeds):
    check_advice(tmp_path, seeds, "numpy")


def test_a_promise_holds_when_only_the_second_run_rebuilds_a_table_of_the_interpreter(path, measure):
    """Each class takes a place in its base's table, which is rebuilt once all have been taken."""
    source = function("kept.append(type('Box', (Base,), {}))\na = big()\nspike()")
    base = type("Base", (), {})
    kept = [type("Box", (base,), {}) for _ in range(681)]  # a table of 1,024 takes 682
    before = profile(path, source, Base=base, kept=kept)
    (finding,) = findings(before, "saving")
    after = profile(path.with_name("edited.py"), with_advice(source, finding), Base=base, kept=kept)
    saved = before["memory"]["cpu"]["peak"] - after["memory"]["cpu"]["peak"]
    assert finding["bytes"] <= saved
    assert saved < 8 * MIB - 16 * 1024 or measure == "samples"  # which does not see so little


@pytest.mark.parametrize("unit", [MIB // 100, MIB // 10, MIB, 10 * MIB])
def test_the_printed_promise_is_rounded_down(unit):
    for size in range(101 * unit, 1100 * unit, unit // 7):
        assert 0.98 * size < printed_promise({"message": f"at least {saving._rounded_down(size)}"}) <= size


def loop(setup, body, steps=40):
    indented = body.replace("\n", "\n    ")
    return function(f"{setup}\nfor step in range({steps}):\n    {indented}")


@pytest.mark.parametrize(
    ("setup", "body", "holder"),
    [
        ("kept = []", "x = big(1)  # ALLOC\nkept.append(x[:4])  # LEAK\ny = 1", "kept"),
        ("kept = {'a': {}}", "x = big(1)  # ALLOC\nkept['a'][step, 1] = x  # LEAK", "kept['a']"),
        ("kept = ()", "x = big(1)  # ALLOC\nkept = (kept, x)  # LEAK", "kept"),
        ("kept = []", "x = big(1)  # ALLOC\nkept = kept + [{'x': x}]  # LEAK", "kept"),
        ("kept = []", "x = big(1)  # ALLOC\nkept.append(lambda x=x: x)  # LEAK", "kept"),
        (
            "class Log:\n    __slots__ = 'rows',\nlog = Log()\nlog.rows = []",
            "log.rows += [big(1)]  # LEAK",
            "log.rows",
        ),
        (
            "class Log:\n    rows = []\n    def add(self, x):\n        self.rows.append(x)  # LEAK",
            "Log().add(big(1))",
            "Log.rows",
        ),
        ("kept = []\ndef add(into, x):\n    into.append(x)  # LEAK", "add(kept, big(1))", "kept"),
        ("kept, sizes = [], []", "kept.append(big(1))  # LEAK\nsizes.append(step)", "kept"),
        (
            "kept = {'a': []}\ndef add(x):\n    rows = kept.get('a')\n    rows.append(x)  # LEAK",
            "add(big(1))",
            "kept['a']",
        ),
        ("kept = big(1)", "kept = np.concatenate([kept, big(1)])  # LEAK", "kept"),
    ],
)
def test_growth_is_traced_to_its_holder_and_line(path, setup, body, holder):
    (finding,) = findings(profile(path, loop(setup, body, 20)), "growth")
    assert (finding["holder"], finding["line"], finding["steps"]) == (holder, tagged(path, "LEAK"), 20)
    assert finding["bytes"] == pytest.approx(MIB, rel=0.01)
    assert finding["alarm"]


def test_growth_in_plain_objects(path, measure):
    steps = 4000 if measure == "samples" else 300  # they count by the arena, and fill those in use first
    body = "scratch = [str(n) for n in range(50)]\n"
    body += "record = [f'{n}{step:03x}' * 9 for n in range(100)]  # ALLOC\n"
    source = loop("seen, times = {}, []", body + "times.append(step / 2)\nseen[step] = record  # LEAK", steps)
    (finding,) = findings(profile(path, source), "growth")
    assert (finding["holder"], finding["line"]) == ("seen", tagged(path, "LEAK"))
    allocating = [place["line"] for place in finding["allocations"]]
    assert allocating == [tagged(path, "ALLOC")]
    assert 8_000 < finding["bytes"] < 14_000


@pytest.mark.parametrize("measure", ["memory"], indirect=True)
def test_one_large_release_does_not_hide_growth_in_plain_objects(path):
    setup = "seen, junk = [], [str(n) for n in range(100_000)]"
    body = "seen.append([f'{n}{step}' * 9 for n in range(400)])  # LEAK\nif step == 33:\n    junk = None"
    (finding,) = findings(profile(path, loop(setup, body)), "growth")
    assert (finding["holder"], finding["line"]) == ("seen", tagged(path, "LEAK"))


@pytest.mark.parametrize(
    "head",
    [
        "for step in list(range(20)):",
        "for step in (*range(20),):",
        "for step in range(100, 40, -3):",
        "for step, _ in enumerate(iter(range(20))):",
        "steps = (n for n in range(20))\nfor step in steps:",
        "steps = (big(1) for _ in range(20))\nfor step in steps:",
        "step = 0\nwhile (step := step + 1) <= 20:",
        "for step in range(99):\n    if step == 20:\n        break",
        "for step in range(20):\n    with np.errstate():\n        [big(1).sum() for _ in range(3)]",
    ],
)
def test_the_passes_of_any_loop_are_counted(path, head):
    report = profile(path, function(f"kept = []\n{head}\n    kept.append(big(1))  # LEAK"))
    (finding,) = findings(report, "growth")
    assert (finding["holder"], finding["line"], finding["bytes"]) == ("kept", tagged(path, "LEAK"), MIB)
    assert finding["steps"] in (19, 20, 21)


def test_passes_without_an_allocation_count_too(path):
    source = loop("kept = []", "if step % 4 == 3:\n    kept.append(big(1))  # LEAK", 80)
    (finding,) = findings(profile(path, source), "growth")
    assert finding["bytes"] == pytest.approx(MIB / 4, rel=0.1)


@pytest.mark.parametrize("measure", ["samples"], indirect=True)
def test_growth_is_per_second_where_nothing_counts_the_passes(path):
    source = "kept = []\nwhile len(kept) < 20:\n    kept.append(bytes(2**20))  # LEAK\n"
    (finding,) = findings(profile(path, source), "growth")
    assert (finding["holder"], finding["line"]) == ("kept", tagged(path, "LEAK"))
    assert finding["bytes_per_second"] > 0 and " per second" in finding["message"]
    assert (finding.get("bytes"), finding.get("steps")) == (None, None)


def test_names_savings_and_growth_on_another_thread(path):
    # One thread looks at a time, so the loop must outlast a look that the main thread has begun.
    body = "kept.append(big(1)), time.sleep(0.005)  # LEAK"
    source = loop("kept, dead = [], big()", body, 20).replace("result = main()", "")
    source += (
        "import threading, time\nthread = threading.Thread(target=main)\nthread.start()\nthread.join()\n"
    )
    report = profile(path, source)
    assert report["memory"]["cpu"]["blocks"][0]["name"] == "dead"
    assert [finding["edit"] for finding in findings(report, "saving")] == ["del dead"]
    (finding,) = findings(report, "growth")
    assert (finding["holder"], finding["line"], finding["steps"]) == ("kept", tagged(path, "LEAK"), 20)
    assert len({call["thread"] for call in report["calls"]}) <= 2  # the helper is not the program's


def test_a_saving_holds_when_small_objects_make_the_peak(path):
    source = function("a = big()  # HERE\nchain = ()\nfor n in range(400_000):\n    chain = (chain, n + 0.5)")
    (finding,) = findings(profile(path, source), "saving")
    assert (finding["edit"], finding["line"]) == ("del a", tagged(path, "HERE"))


def test_a_block_that_dies_with_its_function_is_named(path):
    report = profile(path, function("last = bytearray(2**23)\nreturn last[0]"))
    assert report["memory"]["cpu"]["blocks"][0]["name"] == "last"


def test_growth_is_given_per_step_of_the_inner_loop(path):
    source = loop("kept = []", "for batch in range(10):\n    kept.append(np.ones(2**13))  # LEAK", 12)
    (finding,) = findings(profile(path, source), "growth")
    assert finding["bytes"] == pytest.approx(2**16, rel=0.15)


def test_a_loop_inside_a_library(path):
    source = """
        import functools, numpy as np
        kept = []
        def callback(step):
            kept.append(np.ones(2**16))  # LEAK
        drive = functools.singledispatch(callback)
        list(map(drive, range(20)))
        """
    (finding,) = findings(profile(path, source), "growth")
    assert (finding["holder"], finding["line"], finding["bytes"]) == ("kept", tagged(path, "LEAK"), 2**19)


@pytest.mark.parametrize(
    ("setup", "body"),
    [
        ("from collections import deque\nrecent = deque(maxlen=10)", "recent.append(big(1))"),
        ("cache = {}", "cache.setdefault(step % 15, big(1))"),
        ("cache = {}", "if step % 15 not in cache:\n    cache[step % 15] = big(1)"),
        ("ring = [None] * 30", "ring[step % 30] = big(1)"),
        ("means = []", "means.append(float(big(1).mean()))"),
        ("", "batch = np.ones((step + 1) * 2**13)"),
        ("", "parts = []\nfor _ in range(31):\n    parts.append(np.ones(2**13))"),
        ("parts = []", "parts.append(big(1))\nif step == 39:\n    break\n\x00"),
    ],
)
def test_no_growth(path, setup, body):
    source = loop(setup, body).replace("    \x00", "np.stack(parts)")
    assert findings(profile(path, source), "growth") == []


@pytest.mark.parametrize(
    ("use", "lines"), [("scores = past @ past[:1].T", 0), ("rows = past.shape, len(past), past[-1]", 1)]
)
def test_a_block_that_each_step_computes_with_is_no_growth(path, use, lines):
    body = f"past = np.concatenate([past, np.ones((1, 2**14))])\n{use}"
    assert len(findings(profile(path, loop("past = np.ones((1, 2**14))", body, 20)), "growth")) == lines


@pytest.mark.parametrize(
    ("use", "alarm"),
    [
        ("np.mean(log.rows, axis=0)", False),
        ("[row.sum() for row in log.rows]", False),
        ("len(log.rows), log.rows[-1], log", True),
    ],
)
def test_what_is_read_after_the_loop_is_no_alarm(path, use, alarm):
    body = f"class Log:\n    rows = []\nlog = Log()\nfor _ in range(12):\n    log.rows.append(big(1))\n{use}"
    assert [finding["alarm"] for finding in findings(profile(path, function(body)), "growth")] == [alarm]


def test_a_loop_of_imports_is_no_growth(path, monkeypatch, measure):
    for number in range(20):
        (path.parent / f"{measure}_plug_in_{number}.py").write_text("table = [str(n) for n in range(20_000)]")
    monkeypatch.syspath_prepend(path.parent)
    # Kept where no search looks, as a library's modules are.
    body = f"sys.tables.append(vars(__import__(f'{measure}_plug_in_{{step}}')).pop('table'))"
    monkeypatch.setattr("sys.tables", [], raising=False)
    assert findings(profile(path, loop("import sys", body, 20)), "growth") == []


def test_a_deque_that_is_still_filling_is_called_bounded(path):
    source = loop("from collections import deque\nrecent = deque(maxlen=99)", "recent.append(big(1))", 12)
    (finding,) = findings(profile(path, source), "growth")
    assert (finding["bound"], finding["alarm"]) == (99, False)
    assert "bounded at 99" in finding["message"]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("every", [0, 3])
def test_batches_of_random_size(path, seed, every):
    body = "batch = np.ones(rng.integers(2**10, 2**16))\n"
    body += f"if {every} and step % 3 == 0:\n    kept.append(batch)  # LEAK"
    report = profile(path, loop("kept = []", body), rng=np.random.default_rng(seed))
    assert [f["line"] for f in findings(report, "growth")] == ([tagged(path, "LEAK")] if every else [])


def test_a_capped_search_says_so(path, monkeypatch):
    monkeypatch.setattr(heap, "SEARCHED_OBJECTS", 50)
    setup = "chain = [[]]\nfor _ in range(99):\n    chain = [chain]\n"
    setup += "def end(link):\n    return end(link[0]) if link[0] else link"
    (finding,) = findings(profile(path, loop(setup, "end(chain).append(big(1))", 20)), "growth")
    assert "holder" not in finding
    assert "the search stopped after 50 objects" in finding["message"]


def test_a_container_that_changes_under_a_search_ends_only_that_search(path, monkeypatch):
    def disturbed(*_):
        monkeypatch.undo()
        for key in (table := {0: 0}):
            table[key + 1] = 0

    monkeypatch.setattr(growth.GrowthTracer, "suspect", disturbed)
    report = profile(path, loop("kept = []", "kept.append(big(1))", 20))
    assert (findings(report, "growth")[0]["holder"], report["notices"]) == ("kept", [])


def test_a_failed_search_is_a_notice(path, monkeypatch):
    monkeypatch.setattr(names, "_path_naming", lambda *_: 1 / 0)
    report = profile(path, function("a = [[big()]]\nspike()\nreturn 7"))
    assert report["result"] == 7
    assert any("ZeroDivisionError" in notice for notice in report["notices"])


@pytest.mark.parametrize("error", [KeyboardInterrupt, TimeoutError])
@pytest.mark.parametrize("by", ["signal", "thread"])
def test_what_is_raised_into_the_program_during_a_search_reaches_it(path, monkeypatch, error, by):
    def handler(*_):
        raise error

    def interrupted(*_):
        monkeypatch.undo()
        if by == "signal":
            signal.pthread_kill(program, signal.SIGUSR1)
        else:
            ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(program), ctypes.py_object(error))

    program = threading.get_ident()
    monkeypatch.setattr(names.Namer, "name", interrupted)
    body = "try:\n    a = [[big()]]\n    spike()\n    for _ in range(1000):\n        abs(1)\n"
    body += "except BaseException as e:\n    return type(e)"
    before = signal.signal(signal.SIGUSR1, handler)
    try:
        assert profile(path, function(body))["result"] is error
    finally:
        signal.signal(signal.SIGUSR1, before)


def test_a_search_meets_no_mock_and_no_tracer(path):
    source = """
        import sys, numpy as np
        from unittest import mock
        files, kept = set(), []
        with mock.patch("time.monotonic") as clock, mock.patch("gc.get_referents") as referents:
            sys.setprofile(lambda frame, *_: files.add(frame.f_code.co_filename))
            for _ in range(20):
                kept.append(np.ones(2**17))
            sys.setprofile(None)
        result = clock.called, referents.called, [file for file in files if "proflens/recorder" in file]
        """
    report = profile(path, source)
    assert report["result"] == (False, False, [])
    assert findings(report, "growth")[0]["holder"] == "kept"


def test_keys_that_were_made_at_run_time_stay_out_of_the_profile(path):
    source = """
        import numpy as np
        secret = "".join(reversed("2retnuh"))
        near, far, kept = {secret: np.ones(2**18), "open": np.ones(2**18)}, [{secret: np.ones(2**18)}], {}
        kept[secret] = []
        for _ in range(12):
            kept[secret].append(np.ones(2**17))
        """
    report = profile(path, source)
    found = {block["name"] for block in report["memory"]["cpu"]["blocks"]}
    assert found >= {"near[...]", "near['open']", "far[0][...]"}
    assert findings(report, "growth")[0]["holder"] == "kept[...]"
    assert "2retnuh"[::-1] not in str(report)
