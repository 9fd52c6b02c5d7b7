"""Reading another process. What differs between Pythons is here, and tests/attach has the rest."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from attaching import THREE_WAYS, attached, report_once, samples_at, target
from programs import MIB, line


def has_all_three(report):
    return all(samples_at(report, f"# {way}") >= 20 for way in ("python", "native", "sleep"))


def mostly(row):
    states = row["states"] | {"descheduled": 0}
    return max(states, key=states.get)


def check_three_ways(pid):
    with attached(pid) as job:
        report = report_once(job, has_all_three)
    for way in ("python", "native", "sleep"):
        assert mostly(line(report, f"# {way}")) == way
    assert line(report, "# parked")["work_ns"] < line(report, "# parked")["self_ns"] / 5
    assert sorted(row["thread"] for row in report["stacks"]) == ["MainThread", "idler"]
    assert {Path(row["file"]).name for row in report["lines"]} == {"target.py"}
    return report


def test_lines_states_and_threads(sandbox):
    with target(sandbox, THREE_WAYS) as process:
        (row,) = check_three_ways(process.pid)["processes"]
        assert process.poll() is None
    assert (row["pid"], row["ending"], row["complete"]) == (process.pid, "detached", True)
    assert 0 < row["cpu_ns"] < row["wall_ns"] * 1.1


def other_builds():
    """Distributions link the interpreter statically, and pyenv does not."""
    version = f"3.{sys.version_info.minor}"
    found = [Path(f"/usr/bin/python{version}"), *Path.home().glob(f".pyenv/versions/{version}.*/bin/python")]
    return [path for path in found if path.exists() and not path.samefile(sys.executable)]


@pytest.mark.parametrize("python", other_builds(), ids=str)
def test_another_build_of_this_version(sandbox, python):
    with subprocess.Popen(
        [python, sandbox.write("target.py", THREE_WAYS)], stdout=subprocess.PIPE
    ) as process:
        try:
            check_three_ways(int(process.stdout.readline()))
        finally:
            process.kill()


def test_another_mount_and_pid_namespace(sandbox):
    """Its source is in a file system that only it has, behind a link that leads elsewhere from outside."""
    unshare = ["unshare", "--map-root-user", "--mount", "--pid", "--fork", "--kill-child"]
    if not shutil.which("unshare") or subprocess.run([*unshare, "true"], capture_output=True).returncode:
        pytest.skip("namespaces cannot be made here")
    sandbox.write("source.py", THREE_WAYS)
    sandbox.write("inside/real/target.py", "raise SystemExit  # what lies there outside\n" * 20)
    script = """mount -t tmpfs none inside && mkdir inside/real && cp source.py inside/real/target.py &&
        ln -s "$PWD/inside/real" inside/link && exec "$0" "$PWD/inside/link/target.py" """
    command = [*unshare, "sh", "-c", script, sys.executable]
    with subprocess.Popen(command, cwd=sandbox.folder, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline() == b"1\n"
            check_three_ways(process.pid)
        finally:
            process.kill()


def test_code_that_reuses_an_address_keeps_its_own_name(sandbox):
    source = """
        import time
        print(flush=True)
        while True:
            for name, body in (("waits", "time.sleep(0.03)"), ("spins", "sum(range(10**6))")):
                exec(compile(f"def {name}(): {body}\\n{name}()", "<made>", "exec"), space := {"time": time})
                space.clear()
    """

    def states_of(report, name):
        rows = [row["states"] for row in report["calls"] if row["name"] == name and row["states"]]
        return {state: sum(row[state] for row in rows) for state in ("sleep", "python", "native")}

    with target(sandbox, source) as process, attached(process.pid) as job:
        report = report_once(job, lambda report: states_of(report, "waits")["sleep"] > 3e8)
    waits, spins = states_of(report, "waits"), states_of(report, "spins")
    assert spins["sleep"] < waits["sleep"] / 10 and spins["python"] + spins["native"] > 0


def test_pending_tasks(sandbox):
    source = """
        import asyncio
        async def common():
            await asyncio.Event().wait()
        async def odd():
            await asyncio.sleep(1000)
        async def main():
            tasks = [asyncio.create_task(task()) for task in [common] * 200 + [odd]]
            print(flush=True)
            await asyncio.wait(tasks)
        asyncio.run(main())
    """

    def tasks(report):
        return {row["frames"][0]["function"]: row["tasks"] for row in report["stacks"] if row["tasks"]}

    with target(sandbox, source) as process, attached(process.pid) as job:
        report = report_once(
            job, lambda report: sum(tasks(report).values()) == 202 and tasks(report).get("odd") == 1
        )
    assert tasks(report) == {"common": 200, "odd": 1, "main": 1}


def test_resident_memory_by_line(sandbox):
    source = """
        import time
        print(flush=True), input()
        def fill():
            kept = []
            for _ in range(16): kept.append(b"x" * 2**22), time.sleep(0.02)  # grows
            return kept
        kept = fill()
        input()  # done
    """
    with target(sandbox, source) as process, attached(process.pid) as job:
        print(file=process.stdin, flush=True)
        report = report_once(job, lambda report: samples_at(report, "# done"))
    assert line(report, "# grows")["resident"]["net"] == pytest.approx(64 * MIB, abs=9 * MIB)


def test_a_process_that_starts_threads_and_forks_without_pause(sandbox):
    source = """
        import os, sys, threading, time, warnings
        warnings.simplefilter("ignore")
        def in_thread():
            time.sleep(0.002)  # thread
        stop = threading.Event()
        threading.Thread(target=lambda: (input(), stop.set())).start()
        print(flush=True)
        while not stop.is_set():
            threads = [threading.Thread(target=in_thread) for _ in range(4)]
            for thread in threads: thread.start()
            if not (child := os.fork()):
                time.sleep(0.03)  # child
                os._exit(7)
            assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
            for thread in threads: thread.join()
    """
    with target(sandbox, source) as process, attached(process.pid) as job:
        report = report_once(job, lambda r: samples_at(r, "# thread") >= 10 and samples_at(r, "# child"))
        assert process.communicate("\n", timeout=60) == ("", "") and process.returncode == 0
    workers = [row for row in report["processes"] if row["role"] == "worker"]
    assert workers and {(row["parent_pid"], row["forked"]) for row in workers} == {(process.pid, True)}
    assert os.getpid() not in [row["pid"] for row in report["processes"]]
