"""The suites of other projects that are compared, and the differences that must remain."""

import os
import sys
import sysconfig
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import sources

REPORT = "junit.xml"

# Under tracing, by the test's own name. The default may change nothing.
KNOWN_DIFFERENCES = {
    "test_sneaky_frame_object": "any tracer makes the frame object whose creation this test intercepts",
}
if sys.version_info < (3, 12):
    KNOWN_DIFFERENCES["test_check_reference_module_scope"] = (
        "under any tracer, calling a built-in method takes one more reference, which ndarray.resize refuses"
    )

# Each with the modules under test that are written in Python. The tests' own lines are measured too.
CPYTHON = {
    "generators": [],
    "yield_from": [],
    "coroutines": [],
    "asyncgen": ["asyncio"],
    "contextlib": ["contextlib"],
    "contextlib_async": ["contextlib"],
    "frame": [],
    "gc": [],
    "threading": ["threading"],
    "exceptions": [],
}

# A few minutes of numpy: what counts references, watches memory, starts threads or is mostly Python.
NUMPY = [
    "_core.tests.test_arrayprint",
    "_core.tests.test_errstate",
    "_core.tests.test_indexing",
    "_core.tests.test_memmap",
    "_core.tests.test_multiarray",
    "_core.tests.test_nditer",
    "_core.tests.test_overrides",
    "_core.tests.test_regression",
    "lib.tests.test_function_base",
    "lib.tests.test_io",
    "random.tests.test_generator_mt19937",
    "testing.tests.test_utils",
    "tests.test_ctypeslib",
]


@dataclass
class Suite:
    arguments: list[str]  # for Python; they write REPORT into the working folder
    measured: list[str]  # modules and packages
    environment: dict[str, str] = field(default_factory=dict)


def cpython(topic: str) -> Suite:
    module, runner = f"test.test_{topic}", Path(__file__).with_name("run_unittest.py")
    library = sources.cpython_library()
    path = {} if str(library) in sys.path else {"PYTHONPATH": str(library)}
    return Suite([str(runner), REPORT, module], [module, *CPYTHON[topic]], path)


def numpy() -> Suite:
    modules = [f"numpy.{module}" for module in NUMPY]
    settings = ["-c", os.devnull, "--rootdir", sysconfig.get_path("platlib")]  # not those of this project
    return _under_pytest("numpy", *settings, "-m", "not slow", "--pyargs", *modules)


def anyio() -> Suite:
    tests = str(sources.anyio_source() / "tests")
    left_out = [
        "trio",
        "uvloop",
        "test_pytest_plugin",  # gives whole pytest runs three seconds
        "test_single_thread",  # counts threads that earlier tests left to end
    ]
    picked = ["-m", "not network", "-k", " and ".join(f"not {name}" for name in left_out)]
    # Tests that cannot resolve a name leak sockets, which would fail whichever test the collector interrupts.
    settings = ["-W", "ignore::pytest.PytestUnraisableExceptionWarning", "--timeout=120"]
    return _under_pytest("anyio", tests, *picked, *settings)


def _under_pytest(package: str, *arguments: str) -> Suite:
    pytest = ["-m", "pytest", "-q", "-p", "no:cacheprovider", f"--junitxml={REPORT}"]
    return Suite([*pytest, *arguments], [package], {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"})


def named(names: list[str]) -> Iterator[tuple[str, Suite]]:
    """All of them without names. `cpython` stands for all of its topics."""
    projects = {"numpy": numpy, "anyio": anyio}
    valid = ["cpython", *CPYTHON, *projects]
    if unknown := [name for name in names if name not in valid]:
        sys.exit(f"No suite is named {unknown[0]!r}. Choose from {', '.join(valid)}.")
    for name in names or ["cpython", *projects]:
        if name in projects:
            yield name, projects[name]()
        else:
            yield from ((topic, cpython(topic)) for topic in CPYTHON if name in (topic, "cpython"))
