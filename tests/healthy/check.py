"""Usage: check.py [PROGRAM...]

Runs other projects' examples, tools and tests under `proflens run`, and fails if one gets an alarm.
LOAD=4 keeps that many other processes busy meanwhile.
"""

import os
import subprocess
import sys
import sysconfig
import tempfile
from contextlib import ExitStack
from pathlib import Path

import proflens

HERE = Path(__file__).resolve().parent
STDLIB = Path(sysconfig.get_path("stdlib"))
# They get a network that has only a loopback interface.
OFFLINE = ["unshare", "--user", "--map-root-user", "--net", sys.executable]
OFFLINE.append(HERE.parent / "foreign/offline.py")
PATIENCE = 600  # seconds for one run


def _tests(module, *more):
    """The package counts as the user's code, so that every rule reads its source."""
    pytest = ["-m", "pytest", "-q", "-p", "no:cacheprovider", "-c", os.devnull]
    return ["--include", module.partition(".")[0], *pytest, "--pyargs", module, *more]


def _examples(module):
    return ["--include", module.partition(".")[0], HERE / "run_examples.py", module]


def _unittest(*names):
    return ["--include", "test", "-m", "unittest", "-q", *names]


PROGRAMS = {
    "numpy-tests": _tests("numpy.lib.tests.test_histograms"),
    "pandas-tests": _tests("pandas.tests.reshape.test_melt"),
    "scipy-tests": _tests("scipy.optimize.tests.test_minpack"),
    "sklearn-tests": _tests("sklearn.cluster.tests.test_dbscan"),
    "networkx-tests": _tests("networkx.algorithms.shortest_paths.tests.test_weighted"),
    "sympy-tests": _tests("sympy.polys.tests.test_factortools"),
    "queue-tests": _unittest("test.test_queue"),
    "asyncio-tests": _unittest("test.test_asyncio.test_locks", "test.test_asyncio.test_queues"),
    "httplib-tests": _unittest("test.test_httplib"),
    "pandas-examples": _examples("pandas.core.frame"),
    "polars-examples": _examples("polars.dataframe.frame"),
    "sklearn-examples": _examples("sklearn.model_selection._validation"),
    "scipy-examples": _examples("scipy.sparse.linalg._isolve.iterative"),
    "sympy-examples": _examples("sympy.solvers.polysys"),
    "compileall": ["-m", "compileall", "-q", "-f", "-j2", "copy"],
    "tarfile": ["-m", "tarfile", "-c", "copy.tar.xz", "copy"],
    "pygments": ["-m", "pygments", "-f", "html", "-o", "out.html", STDLIB / "_pydecimal.py"],
    "web-server": [HERE / "web_server.py"],
    "trainer": [HERE / "trainer.py"],
    "grid-search": [HERE / "grid_search.py"],
}


def alarms_of(arguments, folder):
    subprocess.run(["cp", "-r", STDLIB / "asyncio", STDLIB / "email", folder / "copy"], check=True)
    command = [*OFFLINE, sys.executable, "-m", "proflens", "run", "-q", "-o", "run.proflens", *arguments]
    run = subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, timeout=PATIENCE)
    if run.returncode:
        return [f"exit status {run.returncode}: {(run.stdout + run.stderr).decode()[-300:]}"]
    findings = proflens.load(folder / "run.proflens").to_dict()["findings"]
    return [f"{finding['kind']}: {finding['message']}" for finding in findings if finding["alarm"]]


def main(names):
    if unknown := set(names) - PROGRAMS.keys():
        sys.exit(f"unknown: {', '.join(sorted(unknown))}; choose from {', '.join(PROGRAMS)}")
    failed = []
    with ExitStack() as stack:
        for _ in range(int(os.environ.get("LOAD") or 0)):
            spinner = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"]))
            stack.callback(spinner.kill)
        for name in names or PROGRAMS:
            with tempfile.TemporaryDirectory() as folder:
                Path(folder, "copy").mkdir()
                alarms = alarms_of(PROGRAMS[name], Path(folder))
            print(f"{name:18}", "\n    ".join(alarms) or "no alarm", flush=True)
            failed += [name] * bool(alarms)
    print(f"{len(names or PROGRAMS) - len(failed)} of {len(names or PROGRAMS)} without an alarm")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
