"""Range as a block, and on functions and classes."""

import asyncio
import copy
import functools
import inspect
import math
import pickle
import re
import weakref
from contextlib import contextmanager

import cloudpickle
import pytest
from programs import calls

import proflens
from proflens import ProflensError, Range, mark


@Range()
def decorated(x, *, by=1):
    """Adds."""
    return x + by


def plain(x):
    return x + 1


def rebound(x):
    return x + 1


rebound = Range()(rebound)


def test_blocks_marks_and_exceptions(recorded):
    manual = Range("manual")
    with recorded() as counts:
        with pytest.raises(KeyError), Range("block") as entered:
            mark("here")
            raise KeyError
        manual.start()
        decorated(1)
        manual.stop()
    assert entered is None
    assert counts == {"block": 1, "block/here": 1, "manual": 1, "manual/decorated": 1}


def test_an_unnamed_block_keeps_its_first_name(recorded):
    reused = Range()
    with recorded() as counts:
        for _ in range(2):
            with reused:
                pass
    assert re.fullmatch(r"context_\d+", reused.name) and counts == {reused.name: 2}


def test_wrappers_and_annotating_add_no_calls_to_the_tree():
    with proflens.record("calls") as run:
        Range("named", metrics="trip_count")(plain)(1)
    names = [row["name"] for row in run.profile.to_dict()["calls"]]
    assert names == ["named", "plain"]


def test_a_decorated_function_keeps_its_description():
    assert inspect.isfunction(decorated) and decorated.__doc__ == "Adds."
    assert str(inspect.signature(decorated)) == "(x, *, by=1)"


@pytest.mark.parametrize(
    "function",
    [decorated, rebound, Range()(plain), Range()(math.exp2), Range()(functools.partial(plain))],
    ids=["decorated", "rebound", "plain", "built-in", "partial"],
)
@pytest.mark.parametrize("copier", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_copies_of_functions_keep_their_range(recorded, function, copier):
    with recorded() as counts:
        assert copier(function)(1) == 2
    assert list(counts.values()) == [1]


def test_cloudpickle_carries_a_local_function(recorded):
    copied = pickle.loads(cloudpickle.dumps(Range("local")(lambda: 5)))
    with recorded() as counts:
        assert copied() == 5
    assert counts == {"local": 1}


def test_a_second_annotation_replaces_the_first(recorded):
    with recorded() as counts:
        Range("b")(Range("a")(plain))(1)
        Range("d")(Range("c")(lambda: None))()
    assert counts == {"b": 1, "d": 1}


def test_recursion_past_max_depth_closes_no_outer_range(advance):
    @Range("r")
    def descend(n):
        n and descend(n - 1)
        advance(10)

    with proflens.record("ranges", max_depth=1) as run:
        descend(2)
    assert [row["time_ns"] for row in run.profile.to_dict()["calls"]] == [30]


def test_a_generator_counts_once_and_not_its_consumer(advance):
    @Range("source")
    def echo():
        advance(5)
        try:
            yield (yield 1)
        except KeyError:
            advance(7)
            return "done"

    with proflens.record("ranges") as run:
        source = echo()
        assert next(source) == 1
        advance(1000)
        assert source.send(2) == 2
        with pytest.raises(StopIteration, match="done"):
            source.throw(KeyError())
    [row] = run.profile.to_dict()["calls"]
    assert inspect.isgeneratorfunction(echo) and (row["count"], row["time_ns"]) == (1, 12)


def test_a_generator_keeps_no_value_alive_and_is_closed():
    closed = []

    @Range()
    def source():
        try:
            yield set()
        finally:
            closed.append(True)

    running = source()
    reference = weakref.ref(next(running))
    assert reference() is None
    del running
    assert closed == [True]


def test_coroutines_of_interleaved_tasks_stay_apart(recorded):
    @Range("job")
    async def job(name):
        with Range(name):
            await asyncio.sleep(0)
        return name

    async def main():
        return await asyncio.gather(job("a"), job("b"))

    with recorded() as counts:
        assert asyncio.run(main()) == ["a", "b"]
    assert inspect.iscoroutinefunction(job) and counts == {"job": 2, "job/a": 1, "job/b": 1}


def test_an_async_generator_left_to_the_loop_is_closed_once(recorded, caplog):
    events = []

    @Range("stream")
    async def stream():
        try:
            events.append((yield 1))
            yield 2
        finally:
            await asyncio.sleep(0)
            events.append("closed")

    async def main():
        running = stream()
        assert [await anext(running), await running.asend("sent")] == [1, 2]
        return running

    with recorded() as counts:
        asyncio.run(main())
    assert (events, counts, caplog.records) == (["sent", "closed"], {"stream": 1}, [])


def test_descriptors_and_context_managers(recorded):
    class Holder:
        static = Range("static")(staticmethod(plain))
        method = Range("method")(plain)
        size = Range("size")(property(lambda self: 3))
        cached = Range("cached")(functools.cache(lambda self: 4))
        kind = Range("kind")(classmethod(lambda cls: cls))

        def __add__(self, other):
            return "added"

    @contextmanager
    @Range("guard")
    def guard():
        yield

    with recorded() as counts, pytest.raises(KeyError), guard():
        held = Holder()
        results = (held.static(1), held.method(), held.size, held.cached(), held.kind())
        raise KeyError
    assert results == (2, "added", 3, 4, Holder)
    assert counts == dict.fromkeys(["guard", "static", "method", "size", "cached", "kind"], 1)


def test_a_class_has_its_usual_or_else_its_public_methods_annotated(recorded):
    @Range()
    class Store:
        def load(self):
            return self._helper()

        @staticmethod
        def save():
            return 2

        def _helper(self):
            return 1

    @Range()
    class Step(Store):
        def __call__(self):
            return self.load()

    with recorded() as counts:
        assert (Step()(), Store().save()) == (1, 2)
    assert counts == {"Step": 1, "Step/Store.load": 1, "Store.save": 1}


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: Range(plain), r"write @Range\(\)"),
        (lambda: Range(3), "must be a string, not 3"),
        (lambda: mark(None), "must be a string, not None"),
        (lambda: Range("x").stop(), r"Range\('x'\): it is not open"),
        (lambda: Range("x", metrics="cpu_clok"), "did you mean 'cpu_clock'"),
        (lambda: Range(methods="fit")(plain), "cannot annotate methods"),
        (lambda: Range()(3), "it has none of forward"),
        (lambda: Range()([1]), "cannot annotate a list object"),
        (lambda: Range()(dict), "built-in class dict"),
    ],
)
def test_bad_input_is_named(action, message):
    with pytest.raises(ProflensError, match=message):
        action()


def test_a_range_left_open_is_kept_with_a_notice():
    with proflens.record("ranges") as run:
        Range("forgotten").start()
        decorated(1)
    report = run.profile.to_dict()
    assert calls(report, "decorated")[0]["depth"] == 1
    assert "'forgotten' was still open" in report["notices"][0]


def test_above_contextmanager_it_times_entering_and_leaving(advance):
    @Range("connection")
    @contextmanager
    def connect():
        advance(3)
        yield "open"
        advance(4)

    with proflens.record("ranges") as run, connect() as state:
        advance(100)
    [node] = calls(run.profile.to_dict(), "connection")
    assert (state, node["count"], node["time_ns"]) == ("open", 1, 7)


@pytest.mark.parametrize("on_class", [False, True])
def test_a_dispatching_or_partial_method_stays_one(recorded, on_class):
    def annotated(name):
        return (lambda member: member) if on_class else Range(f"Shapes.{name}")

    class Shapes:
        @annotated("describe")
        @functools.singledispatchmethod
        def describe(self, value):
            return "anything"

        @describe.register
        def _(self, value: int):
            return "a number"

        @annotated("build")
        @functools.singledispatchmethod
        @classmethod
        def build(cls, value):
            return cls

        double = annotated("double")(functools.partialmethod(lambda self, by, value: by * value, 2))

    if on_class:
        Range()(Range()(Shapes))
    Shapes.describe.register(str, lambda self, value: "a text")
    shapes = Shapes()
    with recorded() as counts:
        assert [shapes.describe(value) for value in (None, 1, "")] == ["anything", "a number", "a text"]
        assert (Shapes.build(1), shapes.double(4)) == (Shapes, 8)
    assert counts == {"Shapes.describe": 3, "Shapes.build": 1, "Shapes.double": 1}
