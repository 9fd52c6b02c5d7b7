"""Usage: compare.py [SUITE...]

Runs other projects' tests plainly and under `proflens run`, and fails unless each test ends the same way.
MEASURE names what is recorded, if not the default.
"""

import os
import shutil
import signal
import subprocess
import sys
from collections import Counter
from contextlib import suppress
from pathlib import Path
from xml.etree import ElementTree

import sources
import suites

import proflens

PROFILE = "suite.proflens"
MEASURE = os.environ.get("MEASURE", "samples")
STATUS = "the exit status"
PATIENCE = 1800  # seconds for one run
# Some of these tests reach for other hosts, so they get a network that has only a loopback interface.
OFFLINE = [
    "unshare",
    "--user",
    "--map-root-user",
    "--net",
    sys.executable,
    Path(__file__).with_name("offline.py"),
]


def outcomes_of(suite: suites.Suite, folder: Path, profiler: list[str]) -> dict[str, str]:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    with open(folder / "output.txt", "w") as output:
        run = subprocess.Popen(
            [*OFFLINE, sys.executable, *profiler, *suite.arguments],
            cwd=folder,
            env=os.environ | suite.environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        status = run.wait(PATIENCE)
    except subprocess.TimeoutExpired:
        status = "a hang"
    finally:
        with suppress(ProcessLookupError):
            os.killpg(run.pid, signal.SIGKILL)
    outcomes = {STATUS: str(status)}
    if (folder / suites.REPORT).exists():
        for case in ElementTree.parse(folder / suites.REPORT).iter("testcase"):
            name = ".".join(filter(None, [case.get("classname"), case.get("name")]))
            outcomes[name] = "+".join(sorted({child.tag for child in case} - {"properties"})) or "passed"
    return outcomes


def measured_lines(profile: Path, modules: list[str]) -> dict[str, int]:
    """How many lines of each module or package were seen, apart from those of its `tests` folders."""
    rows = proflens.load(profile).to_dict()["lines"] if profile.exists() else []
    files = Counter(row["file"] for row in rows if row["hits"] != 0 and row["function"] != "<module>")

    def count(module: str) -> int:
        path = "/" + module.replace(".", "/")
        return sum(
            lines
            for file, lines in files.items()
            if file.endswith(f"{path}.py") or (f"{path}/" in file and "/tests/" not in file.split(path)[-1])
        )

    return {module: count(module) for module in modules}


def compare(name: str, suite: suites.Suite) -> bool:
    folder = sources.CACHE / "runs" / name
    profiler = ["-m", "proflens", "run", "--measure", MEASURE, "-o", PROFILE]
    profiler += [f"--include={module}" for module in suite.measured]
    plain = outcomes_of(suite, folder / "plain", [])
    profiled = outcomes_of(suite, folder / "profiled", profiler)
    lines = measured_lines(folder / "profiled" / PROFILE, suite.measured)

    passed = Counter(plain.values())["passed"]
    measured = ", ".join(f"{count} of {module}" for module, count in lines.items())
    print(f"{name}: {len(plain) - 1} tests, of which {passed} pass plainly; lines measured: {measured}")
    faults = [f"no line of {module} was measured" for module, count in lines.items() if not count]
    if MEASURE == "samples" and any(lines.values()):  # a quick module may get none
        faults = []
    if not passed:
        faults.append("no test passes, so the comparison shows nothing")
    known = False
    for test in [*sorted((plain | profiled).keys() - {STATUS}), STATUS]:
        before, after = plain.get(test, "absent"), profiled.get(test, "absent")
        reason = MEASURE != "samples" and suites.KNOWN_DIFFERENCES.get(test.rpartition(".")[2])
        if before == after or (test == STATUS and known and (before, after) == ("0", "1")):
            continue
        if reason and after != "absent":
            known = True
            print(f"  known: {test}: {reason}")
        else:
            faults.insert(0 if test == STATUS else len(faults), f"{test}: {before} plainly, {after} profiled")
    for fault in faults[:20]:
        print(f"  FAULT: {fault}")
    if faults:
        print(f"  {len(faults)} in all; the output of both runs is in {folder}")
    sys.stdout.flush()
    return not faults


if __name__ == "__main__":
    sources.CACHE.mkdir(exist_ok=True)
    results = [compare(name, suite) for name, suite in suites.named(sys.argv[1:])]
    sys.exit(0 if all(results) else 1)
