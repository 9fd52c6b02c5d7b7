"""`@profile`, its variables, and `enable`."""

import functools
import json
import pickle
import weakref

import pytest
from programs import line

import proflens

LIBRARY = """
    import proflens

    @proflens.profile
    def public():
        return helper() + len(bytearray(3_000_000))

    def helper():
        return 1

    @proflens.switch("LIB_PROFILE")
    def own():
        return [2] * 1000
"""


@pytest.fixture
def library(sandbox):
    sandbox.write("library.py", LIBRARY)
    sandbox.write("job.py", "import library\nprint(library.public(), len(library.own()))")
    return sandbox


def saved(sandbox, name="report.json"):
    return json.loads((sandbox.folder / name).read_text())


def functions(report):
    return {row["function"] for row in report["lines"]}


@pytest.mark.parametrize("value", [None, "", "0", "off", " OFF "])
def test_switched_off_it_loads_nothing_and_prints_nothing(library, value):
    program = """
import sys
before = set(sys.modules)
import library
loaded = {name.partition(".")[0] for name in set(sys.modules) - before}
assert loaded <= {"library", "proflens", "__future__"}, loaded
assert "proflens.recorder._native" not in sys.modules
"""
    assert library.python("-c", program, env={} if value is None else {"PROFLENS": value}).stderr == ""


def test_the_variable_prints_time_and_memory_of_decorated_functions_at_exit(library):
    result = library.python("job.py", env={"PROFLENS": "Time, MEMORY"})
    assert result.stdout == "3000001 1000\n"
    assert "bytearray" in result.stderr and "2.86 MiB" in result.stderr and "Share" in result.stderr
    assert "return 1\n" not in result.stderr


def test_without_the_memory_measure_no_library_is_blamed_for_pythons_objects(sandbox):
    sandbox.write("job.py", "import proflens\nproflens.profile(lambda: list(range(2_000_000)))()")
    report = sandbox.python("job.py", env={"PROFLENS": "time"}).stderr
    assert "taken by the line" in report and "allocator" not in report
    assert report.endswith("PROFLENS_SAVE_FILE=run.proflens.\n")


@pytest.mark.parametrize("name", ["report.json", "report.proflens", "report.out"])
def test_the_save_file_takes_the_report_in_the_format_of_its_extension(library, name):
    library.write("job.py", "import library, os\nos.chdir('/')\nlibrary.public()")
    assert library.python("job.py", env={"PROFLENS": "time", "PROFLENS_SAVE_FILE": name}).stderr == ""
    if name.endswith(".out"):
        assert "public" in (library.folder / name).read_text()
    else:
        assert functions(saved(library) if name.endswith(".json") else library.report(name)) == {"public"}


def test_a_switch_selects_only_its_own_functions_and_measures_add_up(library):
    own = {"LIB_PROFILE": "MEMORY", "LIB_PROFILE_SAVE_FILE": "report.json"}
    library.python("job.py", env=own)
    assert functions(saved(library)) == {"own"}
    library.python("job.py", env=own | {"PROFLENS": "time"})
    report = saved(library)
    assert (functions(report), len(report["processes"])) == ({"public", "own"}, 1)
    row = line(report, "* 1000")
    assert row["time_ns"] > 0 and row["memory"]["cpu"]["allocated"] >= 8000


def test_a_script_can_set_the_variable_after_importing_proflens(library):
    program = "import os, proflens\nos.environ['PROFLENS'] = 'time'\nimport library\nlibrary.public()"
    assert "bytearray" in library.python("-c", program).stderr


def test_enable_works_after_the_imports_and_disable_takes_the_report(library):
    program = """
import json, library, proflens
library.public()
proflens.enable("time")
library.public(), library.own()
proflens.enable("memory")
library.public()
profile = proflens.disable()
library.public()
print(json.dumps(profile.to_dict()))
"""
    result = library.python("-c", program)
    row = line(json.loads(result.stdout), "bytearray")
    assert (row["hits"], round(row["memory"]["cpu"]["allocated"], -5), result.stderr) == (2, 3_000_000, "")


@pytest.mark.parametrize("order", [("time", "memory"), ("memory", "time"), ("lines", "calls", "memory")])
def test_measures_that_are_added_later_leave_one_process_with_all_its_time(sandbox, order):
    program = f"""
import time, proflens
@proflens.profile
def work(size):
    block = bytearray(size)
    time.sleep(0.1)
for number, measure in enumerate({order}):
    proflens.enable(measure)
    work(10**7 >> number)
proflens.disable().save("out.proflens")
"""
    sandbox.write("program.py", program)
    sandbox.python("program.py")
    report = sandbox.report("out.proflens")
    (process,) = report["processes"]
    assert process["wall_ns"] >= len(order) * 10**8
    assert line(report, "time.sleep")["hits"] == len(order)
    assert round(report["memory"]["cpu"]["peak"], -5) == 10**7 >> order.index("memory")
    assert sum("not measured before" in notice for notice in report["notices"]) == len(order) - 1
    assert "processes" not in sandbox.proflens("report", "out.proflens").stdout


@pytest.mark.parametrize(("ending", "status"), [("raise KeyError", 1), ("raise SystemExit(3)", 3)])
def test_a_program_that_fails_keeps_its_status_and_gets_its_report(library, ending, status):
    program = f"import library\nlibrary.public()\n{ending}"
    assert "bytearray" in library.python("-c", program, env={"PROFLENS": "time"}, status=status).stderr


@pytest.mark.parametrize(
    ("environment", "message"),
    [
        ({"PROFLENS": "tiem"}, "unknown measure 'tiem' in PROFLENS; choose from"),
        ({"LIB_PROFILE": "1"}, "unknown measure '1' in LIB_PROFILE"),
        ({"PROFLENS": "time", "PROFLENS_SAVE_FILE": "no/such.json"}, "its folder does not exist"),
        ({"PROFLENS": "time", "PROFLENS_MAX_NODES": "many"}, "PROFLENS_MAX_NODES must be a whole number"),
    ],
)
def test_a_bad_variable_gets_one_line_and_the_program_runs(library, environment, message):
    result = library.python("job.py", env=environment)
    (said,) = [text for text in result.stderr.splitlines() if text.startswith("proflens: ")]
    assert message in said and result.stdout == library.python("job.py").stdout
    assert ("Profile of" in result.stderr) == ("PROFLENS_SAVE_FILE" in environment)


def test_misuse_is_a_clear_error():
    misuses = {
        "nothing to disable": proflens.disable,
        "no arguments": lambda: proflens.profile("time"),
        "unknown measure 3": lambda: proflens.record(3),
        "cannot include 3": lambda: proflens.record(include=[3]),
        "no such file": lambda: proflens.record(exclude="no/such/file.py"),
        "max_depth": lambda: proflens.record(max_depth=0),
        "has not been started": proflens.record().stop,
        "until the recording has stopped": lambda: proflens.record().profile,
    }
    for message, misuse in misuses.items():
        with pytest.raises(proflens.ProflensError, match=message):
            misuse()


def logged(function):
    @functools.wraps(function)
    def wrapper(*arguments):
        return function(*arguments)

    return wrapper


def logged_carelessly(function):
    return lambda *arguments: function(*arguments)


def make_class(above):
    def stacked(decorator):
        if above:
            return lambda function: proflens.profile(decorator(function))
        return lambda function: decorator(proflens.profile(function))

    class Subject:
        @stacked(classmethod)
        def of_class(cls):
            return cls.__name__

        @stacked(staticmethod)
        def static(value):
            return value

        @stacked(property)
        def computed(self):
            return 2

        @stacked(functools.cached_property)
        def cached(self):
            return 3

        @stacked(logged)
        def wrapped(self):
            return 4

        @stacked(logged_carelessly)
        def hidden(self):
            return 5

        @stacked(functools.lru_cache)
        def remembered(self):
            return 6

    return Subject


@pytest.mark.parametrize("above", [True, False])
def test_above_or_below_other_decorators_the_body_is_measured(above):
    subject = make_class(above)()
    proflens.enable("time")
    results = [subject.of_class(), subject.static(1), subject.computed, subject.cached, subject.wrapped()]
    results += [subject.hidden(), subject.remembered()]
    names = {name.rpartition(".")[2] for name in functions(proflens.disable().to_dict())}
    assert results == ["Subject", 1, 2, 3, 4, 5, 6]
    assert names - {"<lambda>"} == {
        "of_class",
        "static",
        "computed",
        "cached",
        "wrapped",
        "hidden",
        "remembered",
    }


@proflens.profile
class Whole:
    def method(self):
        return [number * 1 for number in range(2)]

    class Inner:
        def method(self):
            return "inner"


def test_a_class_selects_all_its_methods_and_stays_itself():
    proflens.enable("time")
    assert pickle.loads(pickle.dumps(Whole())).method() == [0, 1]
    Whole.Inner().method()
    assert functions(proflens.disable().to_dict()) == {"Whole.method", "Whole.Inner.method"}


def test_the_decorator_returns_the_function_and_keeps_nothing_alive():
    namespace = {}
    exec("def function():\n    return 1", namespace)
    function, code = namespace.pop("function"), None
    code = weakref.ref(function.__code__)
    proflens.enable("time", "memory")
    assert proflens.profile(function) is function and function.__code__ is code() and not vars(function)
    function()
    del function
    assert code() is None
    assert proflens.disable().to_dict()["lines"][0]["hits"] == 1


def checked(function):
    def wrapper(value):
        return function(undecorated(value))

    return wrapper


class Counted:
    def __init__(self, function):
        self.counted = function

    def __call__(self, value):
        return self.counted(value)


def undecorated(value):
    return value


def test_a_decorator_without_wraps_is_seen_through_but_helpers_are_not():
    @proflens.profile
    @checked
    @checked
    def twice_wrapped(value):
        return value

    @proflens.profile
    @Counted
    def in_an_object(value):
        return value

    def make(callback):
        def beside(value):
            return callback(value)

        @proflens.profile
        def closure(value):
            return callback(beside(value))

        return closure

    closure = make(undecorated)
    proflens.enable("time")
    try:
        closure(in_an_object(twice_wrapped(1)))
    finally:
        report = proflens.disable().to_dict()
    measured = {name.rpartition(".")[2] for name in functions(report)}
    assert measured == {"twice_wrapped", "wrapper", "in_an_object", "__call__", "closure"}
