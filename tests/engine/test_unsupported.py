"""Where the extension does not load, a library that uses proflens still works."""

import shutil
import sys
from pathlib import Path

import pytest
from programs import line

import proflens

LIBRARY = """
    import pickle
    from proflens import Range, mark, profile, record, switch

    @profile
    @Range("work", metrics=["cpu_clock"])
    def work():
        with Range("inner"):
            mark("here")
        by_hand = pickle.loads(pickle.dumps(Range("by hand")))
        by_hand.start()
        by_hand.stop()
        return by_hand.name

    @switch("LIB_PROFILE")
    class Layer:
        def forward(self):
            with Range():
                raise KeyError

    layer = Range(methods="forward", append_method_name=True)(Layer())
    try:
        layer.forward()
    except KeyError:
        print(work(), flush=True)
"""

ADAPTERS = """
    import proflens.compat.timemory as timemory
    from proflens.integrations import transforms

    @timemory.profile(["cpu_clock"])
    @timemory.marker([timemory.component.peak_rss], add_args=True)
    @timemory.tools.function_wrappers("malloc")
    def work(value):
        with timemory.timer("outer"), timemory.trace(), timemory.noprofile():
            timemory.region.push("region")
            for step in transforms.RangePush("push"), transforms.Mark("mark"), transforms.RandRangePop():
                value = step(value)
            timemory.region.pop("region")
        return timemory.profile().runcall(abs, value)

    timemory.profiler.config.skip_functions = "^_"
    timemory.set_rusage_self()
    clock = timemory.component.WallClock("clock")
    clock.push(), clock.start(), clock.stop()
    print(work(-3), clock.get(), timemory.size(), repr(timemory.get_text()), bool(timemory.get()))
    print(*timemory.component.__all__)
    timemory.clear(), timemory.finalize()
"""

CAUSES = {"missing": "not built for this Python", "damaged": "does not load"}


@pytest.fixture(params=CAUSES)
def cause(request, sandbox):
    """Puts a copy of proflens without a working extension into the sandbox."""
    copy = shutil.copytree(Path(proflens.__file__).parent, sandbox.folder / "proflens")
    for extension in copy.glob("recorder/_native*.so"):
        extension.unlink() if request.param == "missing" else extension.write_text("not a library")
    sandbox.write("library.py", LIBRARY)
    return CAUSES[request.param]


def test_annotations_do_nothing_and_a_switch_says_why_once(sandbox, cause):
    off = sandbox.python("-Werror", "library.py")
    on = sandbox.python("-Werror", "library.py", env={"PROFLENS": "time"})
    assert (off.stdout, off.stderr, on.stdout) == ("by hand\n", "", "by hand\n")
    assert on.stderr.count("\n") == 1 and cause in on.stderr


def test_the_adapters_do_nothing_and_timemory_says_why_once(sandbox, cause):
    sandbox.write("adapters.py", ADAPTERS)
    result = sandbox.python("-Werror", "adapters.py")
    components = sandbox.python(
        "-Pc", "from proflens.compat.timemory import component; print(*component.__all__)"
    ).stdout
    assert result.stdout == f"3 nan {{}} '' True\n{components}"
    assert result.stderr.count("\n") == 1 and cause in result.stderr
    assert not list(sandbox.folder.glob("timemory-*"))


def test_asking_for_a_recording_is_a_clear_error(sandbox, cause):
    program = """
from proflens import ProflensError, disable, enable, profile_model, record
for ask in record, enable, disable, lambda: profile_model(None):
    try:
        ask()
    except ProflensError as error:
        print(error)
"""
    assert [cause in row for row in sandbox.python("-c", program).stdout.splitlines()] == [True] * 4
    for command in (["run", "library.py"], ["doctor"]):
        error = sandbox.proflens(*command, status=2).stderr
        assert error.count("\n") == 1 and cause in error


@pytest.mark.parametrize("cause", ["missing"], indirect=True)
def test_saved_profiles_still_open(sandbox, cause):
    with proflens.record() as run, proflens.Range("saved elsewhere"):
        pass
    run.profile.save(sandbox.folder / "saved.proflens")
    assert "saved elsewhere" in sandbox.proflens("report", "saved.proflens", "--view", "calls").stdout


def test_a_subinterpreter_runs_the_library_while_the_main_one_is_recorded(sandbox):
    module = "_interpreters" if sys.version_info >= (3, 13) else "_xxsubinterpreters"
    pytest.importorskip(module)
    sandbox.write("library.py", LIBRARY)
    kinds = {11: ["", ""], 12: ["isolated=False", "isolated=True"]}.get(
        sys.version_info.minor, ["'legacy'", "'isolated'"]
    )
    sandbox.write(
        "program.py",
        f"""
        import {module} as interpreters
        import library
        for interpreter in interpreters.create({kinds[0]}), interpreters.create({kinds[1]}):
            assert not interpreters.run_string(interpreter, "exec(open('library.py').read())")
            interpreters.destroy(interpreter)
        library.work()
        """,
    )
    for measure in ("samples", "exact"):
        assert sandbox.proflens("run", "-q", "--measure", measure, "program.py").stdout == "by hand\n" * 3
    report = sandbox.report("program.proflens")
    assert len(report["processes"]) == 1 and line(report, "by_hand.stop()")["hits"] == 2
    assert sum("subinterpreter" in notice for notice in report["notices"]) == 1


@pytest.mark.skipif(sys.version_info < (3, 14), reason="needs InterpreterPoolExecutor")
def test_recordings_start_and_stop_while_other_gils_allocate(sandbox):
    program = """
from concurrent.futures import InterpreterPoolExecutor
import proflens
churn = "sum(len([bytes(size) for size in range(1000)]) for _ in range(100))"
with InterpreterPoolExecutor(2) as pool:
    results = [pool.submit(eval, churn, {}) for _ in range(4)]
    while not all(result.done() for result in results):
        with proflens.record():
            pass
print(sum(result.result() for result in results))
"""
    assert sandbox.python("-c", program).stdout == "400000\n"
