"""Recording keeps nothing of the program's alive, and does not grow with the length of the run."""

import asyncio
import gc
import os
import sys
import warnings
import weakref

import pytest

import proflens


class Thing:
    pass


def test_arguments_and_locals_die_on_time():
    def drop(argument, reference):
        del argument
        return reference() is None

    async def hold():
        local = Thing()
        references.append(weakref.ref(local))
        await asyncio.sleep(0)

    def observe():
        things = [Thing()]
        reference = weakref.ref(things[0])
        dropped = drop(things.pop(), reference)
        asyncio.run(hold())
        return dropped, references.pop()() is None

    references = []
    gc.disable()
    try:
        plain = observe()
        with proflens.record():
            assert observe() == plain == (True, True)
    finally:
        gc.enable()


def test_a_rebound_argument_dies_at_once_however_the_call_is_written():
    class Layer:
        def forward(self, x, *, extra=None):
            reference = weakref.ref(x)
            x = None
            return reference() is None

    def captured(x):
        reference = weakref.ref(x)
        x = None
        return reference() is (lambda: x)()

    def in_generator(layer):
        yield [(yield), layer.forward(Thing())]

    def observe(layer):
        bound, seen = layer.forward, [layer.forward(Thing()), layer.forward(x=Thing(), extra=1)]
        for _ in range(20):  # often enough for the interpreter to specialise
            try:
                raise KeyError
            except KeyError:
                with warnings.catch_warnings():
                    seen += [(1, bound(Thing()), captured(Thing()) if seen else 0)]
        kept = Thing()
        seen += [bound(kept, extra=bound(kept)), type(kept), bound(*[Thing()]), list(in_generator(layer))]
        return seen

    plain = observe(Layer())
    assert plain[:3] == [True, True, (1, True, True)]
    for options in ({}, {"exclude": [Layer, observe]}):
        with proflens.record(**options):
            assert observe(Layer()) == plain


def test_warnings_and_the_recursion_limit_are_unchanged():
    def warn():
        warnings.warn("careful", stacklevel=2)

    def deepest(depth=0):
        try:
            return deepest(depth + 1)
        except RecursionError:
            return depth

    plain = deepest()
    with proflens.record(), pytest.warns(UserWarning) as caught:
        assert deepest() == plain
        warn()
    assert caught[0].filename == __file__


def test_a_run_ten_times_as_long_takes_no_more_memory(sandbox):
    sandbox.write(
        "tool.py",
        """
        import asyncio, sys
        async def short(step):
            await asyncio.sleep(0)
            return eval("bytearray(5000)")
        async def main():
            for step in range(int(sys.argv[1])):
                await asyncio.create_task(short(step))
        asyncio.run(main())
        print(next(row for row in open("/proc/self/status") if row.startswith("VmHWM")).split()[1])
        """,
    )
    short, long = (int(sandbox.proflens("run", "-q", "tool.py", steps).stdout) for steps in (2_000, 20_000))
    assert long < 1.1 * short


def test_starting_and_stopping_leaves_nothing_behind():
    def state():
        return dict(os.environ), sys.meta_path[:], sorted(os.listdir("/proc/self/fd")), sys.gettrace()

    before = state()
    for _ in range(50):
        with proflens.record():
            pass
    assert state() == before
    if sys.version_info >= (3, 12):
        assert "proflens" not in [sys.monitoring.get_tool(tool) for tool in range(6)]


def test_a_child_forked_inside_a_component_frees_its_recordings(sandbox):
    program = """
import os, proflens
children = []
def forking():
    if not children:
        children.append(os.fork())
    return 0
with proflens.record("ranges"), proflens.Range("forked", metrics=[forking]):
    pass
if children[0]:
    raise SystemExit(os.waitstatus_to_exitcode(os.wait()[1]))
for count in range(1, 21):  # more than can be open at once
    with proflens.record("ranges"):
        pass
print(count)
"""
    assert sandbox.python("-c", program).stdout == "20\n"
