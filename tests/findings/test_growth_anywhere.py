"""Growth that no variable of the user's holds, no loop of theirs counts, or no hook sees."""

import sys
import types
from collections import Counter

import memory_programs
import pytest
import torch
from memory_programs import profile, tagged
from programs import MIB, findings, line

LIBRARY = """
import io, threading
class Registry:
    entries = {}
def register(key, value):
    Registry.entries[key] = value
def open_buffer(key):
    Registry.entries[key] = io.BytesIO(bytes(2**20 + key))
def open_canvas(key):
    Registry.entries[key] = canvas = dict.fromkeys("abc", [])
    canvas["outline"] = io.BytesIO(bytes(2**20))
    canvas.update(dict.fromkeys(range(30), io.BytesIO(bytes(3 * 2**20))), width=[], height=[])
class Outputs:
    tensor = None
def evaluate(model, batches, join):
    outputs = Outputs()
    for step, batch in enumerate(batches):
        result = model(batch)
        outputs.tensor = result if step == 0 else join([outputs.tensor, result])
    return len(outputs.tensor)
def collect(function, count):
    results = []
    for number in range(count):
        results.append(function(number))
    return results
"""


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr(memory_programs, "MEASURE", "samples")
    library = types.ModuleType("some_library")
    library.__file__ = torch.__file__.replace("torch/__init__", "some_library")
    exec(compile(LIBRARY, library.__file__, "exec"), vars(library))
    monkeypatch.setitem(sys.modules, "some_library", library)
    yield tmp_path / "program.py"
    library.Registry.entries.clear()


@pytest.mark.parametrize(
    "call",
    [
        "register(step, bytes(2**20))",
        "register(step, [f'{n}{step}' * 40 for n in range(4000)])",
        "open_buffer(step)",
    ],
)
def test_a_librarys_global_is_named(path, unhurried, call):
    report = profile(path, f"import some_library\nfor step in range(40):\n    some_library.{call}  # LEAK\n")
    (finding,) = findings(report, "growth")
    assert (finding["holder"], finding["line"]) == ("some_library.Registry.entries", tagged(path, "LEAK"))
    assert finding["alarm"] and finding["bytes"] == pytest.approx(MIB, rel=0.25)


def test_a_dict_that_the_newest_item_is_still_filling_is_not_the_holder(path, unhurried):
    report = profile(
        path, "import some_library\nfor step in range(16):\n    some_library.open_canvas(step)\n"
    )
    assert {finding["holder"] for finding in findings(report, "growth")} == {"some_library.Registry.entries"}


def test_a_librarys_own_loop_is_followed(path, unhurried):
    source = """
        import some_library, torch
        some_library.evaluate(torch.nn.ReLU(), [torch.ones(2**19)] * 24, torch.cat)  # LEAK
        """
    (finding,) = findings(profile(path, source), "growth")
    assert (finding["holder"], finding["line"]) == ("outputs.tensor", tagged(path, "LEAK"))
    assert (finding["alarm"], finding["bytes"]) == (True, 2 * MIB)
    assert "steps of `evaluate`" in finding["message"] and "`Outputs`" in finding["message"]


@pytest.mark.parametrize("result", ["bytes(2**20)", "[f'{n}{step}' * 40 for n in range(4000)]"])
def test_the_results_that_a_library_collects_are_no_growth(path, unhurried, result):
    source = f"import some_library\ndef make(step):\n    return {result}\nsome_library.collect(make, 60)\n"
    assert findings(profile(path, source), "growth") == []


def test_a_container_that_grows_beside_the_holder_is_not_named(path, unhurried):
    source = """
        shared, queue, by_user = list(map(str, range(9999))), [], {user: [0] for user in range(20)}
        for step in range(3000):
            queue.append((step, shared))
            by_user[step % 20].append(f"{step}" * 2000)  # LEAK
        """
    (finding,) = findings(profile(path, source), "growth")
    assert (finding["holder"], finding["line"]) == ("by_user[*]", tagged(path, "LEAK"))


@pytest.mark.parametrize("once_at", ["0", "50"])
def test_small_objects_at_the_peak_belong_to_the_line_whose_objects_stay(sandbox, once_at):
    """It is the scratch that needs each new arena."""
    report = sandbox.run(
        """
        kept = []
        for step in range(60):
            if step == {once_at}:
                earlier = [str(number) for number in range(400_000)]
            rows = [f"row {number} of {step}" for number in range(20_000)]
            kept.append(rows)
            scratch = [f"row {number} of {step}" for number in range(20_000)]
            del scratch
    """.replace("{once_at}", once_at)
    )
    held = Counter()
    for holder in report["resident"]["holders"]:
        held[holder["line"]] += holder["bytes"] * (holder["kind"] == "objects")
    made = {
        line(report, text)["line"]: size
        for text, size in [("rows =", 60 * 20_000 * 64), ("earlier", 400_000 * 64)]
    }
    assert {number: held[number] for number in made} == pytest.approx(made, rel=0.15)
    assert held[line(report, "scratch =")["line"]] < 12 * MIB


def test_a_cache_with_a_capacity_is_called_bounded(path, unhurried):
    source = """
        class Cache:
            def __init__(self, capacity):
                self.capacity, self.items = capacity, {}
        cache = Cache(100)
        for step in range(20):
            cache.items[step] = bytes(2**20)
        """
    assert [(f["bound"], f["alarm"]) for f in findings(profile(path, source), "growth")] == [(100, False)]


def test_a_handler_that_returns_before_any_safe_point(path, unhurried):
    source = """
        import asyncio
        kept = []
        async def handle(number):
            kept.append("x" * (20_000 + number))  # LEAK
        async def main():
            await asyncio.gather(*map(handle, range(1000)))
        asyncio.run(main())
        """
    report = profile(path, source)
    assert [(f["holder"], f["line"]) for f in findings(report, "growth")] == [("kept", tagged(path, "LEAK"))]


def test_a_thread_with_a_tracer_of_its_own_gets_growth_and_all_its_events(path, unhurried):
    source = """
        import sys, threading
        kept, result = [], []
        def tracer(frame, event, argument):
            result.append(event)
            return tracer
        def work():
            for _ in range(20):
                kept.append(bytes(2**20))  # LEAK
        def main():
            sys.settrace(tracer)
            work()
            result.append(sys.gettrace() is tracer)
        thread = threading.Thread(target=main)
        thread.start()
        thread.join()
        """
    report = profile(path, source)
    assert report["result"][:44] == ["call", *["line"] * 41, "return", True]
    assert [f["line"] for f in findings(report, "growth")] == [tagged(path, "LEAK")]


def test_polars_frames_and_shared_memory(sandbox):
    source = """
        import mmap, time, polars as pl
        def frames():
            history = []
            for day in range(24):
                history.append(pl.select(a=pl.int_range(500_000) * day))
                time.sleep(0.01)
        def segments():
            opened = {}
            for number in range(24):
                opened[number] = mmap.mmap(-1, 2**22)
                opened[number].write(bytes(2**22))
                time.sleep(0.01)
        def join():
            raw = pl.select(a=pl.int_range(2**23))
            base = pl.select(a=pl.int_range(2**22))
            wider = base.with_columns(b=pl.col("a") > 3)
            total = raw["a"].sum()
            result = pl.select(a=pl.int_range(2**24))
            time.sleep(0.1)
            return total, wider.height, result.height
        frames(), segments(), join()
        """
    report = sandbox.run(source)
    assert {f["holder"] for f in findings(report, "growth")} == {"history", "opened"}
    assert [f["edit"] for f in findings(report, "saving")] == ["del raw"]
    largest = next(row for row in report["resident"]["holders"] if row.get("name") == "result")
    assert (largest["dtype"], largest["shape"]) == ("polars.DataFrame", [2**24, 1])
