"""Components against getrusage, the POSIX clocks and /proc, read just inside and just outside a range."""

import mmap
import os
import pickle
import resource
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
from programs import MIB, calls
from running import profiled, until

import proflens
from proflens import Range

PAGE = os.sysconf("SC_PAGESIZE")


def usage(field, *whose):
    return sum(getattr(resource.getrusage(who), field) for who in whose or [resource.RUSAGE_SELF])


def with_children(*fields):
    return sum(usage(field, resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN) for field in fields) * 1e9


def io(key):
    return int(dict(line.split(":") for line in Path("/proc/self/io").read_text().splitlines())[key])


def network(column):
    lines = Path("/proc/net/dev").read_text().splitlines()[2:]
    return sum(int(line.split(":")[1].split()[column]) for line in lines)


COUNTERS = {
    "wall_clock": time.monotonic_ns,
    "monotonic_clock": time.monotonic_ns,
    "monotonic_raw_clock": lambda: time.clock_gettime_ns(time.CLOCK_MONOTONIC_RAW),
    "user_clock": lambda: with_children("ru_utime"),
    "system_clock": lambda: with_children("ru_stime"),
    "cpu_clock": lambda: with_children("ru_utime", "ru_stime"),
    "process_cpu_clock": time.process_time_ns,
    "thread_cpu_clock": time.thread_time_ns,
    "user_mode_time": lambda: usage("ru_utime") * 1e9,
    "kernel_mode_time": lambda: usage("ru_stime") * 1e9,
    "peak_rss": lambda: usage("ru_maxrss") * 1024,
    "num_minor_page_faults": lambda: usage("ru_minflt"),
    "num_major_page_faults": lambda: usage("ru_majflt"),
    "voluntary_context_switch": lambda: usage("ru_nvcsw"),
    "priority_context_switch": lambda: usage("ru_nivcsw"),
    "num_io_in": lambda: usage("ru_inblock"),
    "num_io_out": lambda: usage("ru_oublock"),
    "read_char": lambda: io("rchar"),
    "written_char": lambda: io("wchar"),
    "read_bytes": lambda: io("read_bytes"),
    "written_bytes": lambda: io("write_bytes"),
    "network_received": lambda: network(0),
    "network_sent": lambda: network(8),
}


def measure(work, metrics):
    with proflens.record("ranges") as run, Range("work", metrics=metrics):
        work()
    return calls(run.profile.to_dict(), "work")[0]["metrics"]


def burn(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        pass


def touch(size):
    block = mmap.mmap(-1, size)
    block.madvise(mmap.MADV_NOHUGEPAGE)
    block[::PAGE] = b"x" * (size // PAGE)
    return block


def test_every_counter_lies_between_its_readings_inside_and_outside(tmp_path):
    def read():
        return {name: counter() for name, counter in COUNTERS.items()}

    with proflens.record("ranges") as run:
        before = read()
        with Range("work", metrics=list(COUNTERS)):
            first = read()
            burn(0.03), time.sleep(0.01), touch(8 * MIB)
            subprocess.run([sys.executable, "-S", "-c", "sum(range(10**6))"], check=True)
            with open(tmp_path / "data", "w+b", buffering=0) as file:
                file.write(bytes(MIB)), os.fsync(file.fileno())
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
                os.pread(file.fileno(), MIB, 0)
            with socket.socket(type=socket.SOCK_DGRAM) as loop:
                loop.bind(("127.0.0.1", 0)), loop.sendto(bytes(5000), loop.getsockname())
            last = read()
        after = read()
    metrics = calls(run.profile.to_dict(), "work")[0]["metrics"]
    for name in COUNTERS:
        slack = 2000 if metrics[name]["unit"] == "ns" else 0  # getrusage counts whole microseconds
        assert (
            last[name] - first[name] - slack <= metrics[name]["sum"] <= after[name] - before[name] + slack
        ), name
    assert metrics["thread_cpu_clock"]["sum"] >= 30e6 and metrics["wall_clock"]["sum"] >= 40e6
    assert metrics["num_minor_page_faults"]["sum"] >= 8 * MIB / PAGE
    assert metrics["voluntary_context_switch"]["sum"] >= 1 and metrics["network_sent"]["sum"] >= 5000


def test_bytes_read_and_written_leave_out_the_profilers_own(sandbox):
    """Also where a range opens or closes in the middle of a checkpoint."""
    source = """
        import os, select
        from proflens import Range
        from proflens.recorder import _native

        file, passes = os.open("data", os.O_RDWR | os.O_CREAT), 0
        print(flush=True)
        with Range("outer", metrics="rchar,wchar,page_rss"):
            while not select.select([0], [], [], 0)[0]:
                with Range("inner", metrics="rchar,wchar,page_rss"):
                    os.pwrite(file, bytes(1000), 0), os.pread(file, 300, 0)
                passes += 1
                _native.checkpoint_soon()
        print(passes)
    """
    with profiled(sandbox, source, "-q", "--measure", "ranges") as run:
        run.stdout.readline()
        until((sandbox.folder / "data").read_bytes)
        (log,) = sandbox.folder.glob("*.parts/*/*.log")
        for _ in range(50):
            size = log.stat().st_size
            until(lambda size=size: log.stat().st_size != size)
        passes = int(run.communicate("\n")[0])
    report = sandbox.report("program.proflens")
    for name, times in ("outer", passes), ("inner", 1):
        metrics = calls(report, name)[0]["metrics"]
        for metric, size in ("written_char", 1000), ("read_char", 300):
            assert metrics[metric]["min"] == metrics[metric]["max"] == size * times, (name, metric)


def test_a_fork_writes_nothing_although_it_restarts_the_logs_thread(sandbox):
    source = """
        import os
        from proflens import Range

        with Range("fork", metrics="wchar"):
            os.fork() or os._exit(0)
        os.wait()
    """
    (fork,) = calls(sandbox.run(source, "--measure", "ranges"), "fork")
    assert fork["metrics"]["written_char"]["max"] == 0


def test_resident_and_virtual_size():
    kept = []
    grown = measure(lambda: kept.append(touch(64 * MIB)), "page_rss virtual_memory current_peak_rss")
    shrunk = measure(kept.clear, "page_rss virtual_memory")
    for name in ("page_rss", "virtual_memory"):
        assert grown[name]["sum"] == pytest.approx(64 * MIB, abs=4 * MIB)
        assert shrunk[name]["sum"] == pytest.approx(-64 * MIB, abs=4 * MIB)
    assert 64 * MIB <= grown["current_peak_rss"]["sum"] <= usage("ru_maxrss") * 1024 + MIB


def test_cpu_use_is_a_mean_weighted_by_time():
    shares = {
        name: name.replace("util", "clock") for name in ("cpu_util", "process_cpu_util", "thread_cpu_util")
    }
    clocks = ["wall_clock", *shares.values()]
    with proflens.record("ranges") as run:
        for work in lambda: burn(0.02), lambda: time.sleep(0.2):
            with (
                Range("outside", metrics=clocks),
                Range("work", metrics=[*shares, "trip_count"]),
                Range("inside", metrics=clocks),
            ):
                work()
    outside, metrics, inside = (
        {name: metric["sum"] for name, metric in row["metrics"].items()}
        for row in run.profile.to_dict()["calls"]
    )
    for share, clock in shares.items():
        least, most = inside[clock] / outside["wall_clock"], outside[clock] / inside["wall_clock"]
        assert least <= metrics[share] / 100 <= most, share
    assert metrics["trip_count"] == 2


def test_callables_are_components_of_calls_too():
    rows = []

    def rows_read():
        return len(rows)

    def load(count):
        rows.extend(range(count))

    rows_read.unit = "rows"
    with proflens.record("calls", metrics=[rows_read, lambda: 0, lambda: -len(rows)]) as run:
        load(2), load(4)
    metrics = calls(run.profile.to_dict(), "load")[0]["metrics"]
    assert [metrics["rows_read"][key] for key in ("sum", "min", "max", "unit")] == [6, 2, 4, "rows"]
    assert sorted(metric["sum"] for metric in metrics.values()) == [-6, 0, 6]


def test_callables_that_come_and_go_never_run_out():
    namesake = Range("kept", metrics=lambda: 0)
    with proflens.record("ranges") as run, namesake:
        for _ in range(100):
            with Range("work", metrics=lambda: 1):
                pass
    assert len(calls(run.profile.to_dict(), "work")[0]["metrics"]) == 1
    assert "time" in measure(int, pickle.loads(pickle.dumps(Range(metrics=time.time)))._settings[3])


def test_a_callable_that_raises_costs_one_notice_in_its_own_recording():
    def broken():
        raise OSError("no sensor")

    with proflens.record("ranges", metrics=[broken, "trip_count"]) as run, Range("work"):
        pass
    with proflens.record("ranges") as later:
        pass
    report = run.profile.to_dict()
    assert list(calls(report, "work")[0]["metrics"]) == ["trip_count"]
    assert report["notices"] == ["The component broken is missing from some calls: it raised OSError."]
    assert later.profile.to_dict()["notices"] == []
