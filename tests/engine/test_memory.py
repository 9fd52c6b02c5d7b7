import asyncio
import ctypes
import gc
import mmap
import subprocess
import threading
import tracemalloc

import numpy as np
import pytest
from programs import MIB, calls, line

import proflens


def ram(report, text):
    return line(report, text)["memory"]["cpu"]


def near(size):
    return pytest.approx(size, abs=128 * 1024)


def test_a_temporary_shows_in_rise_and_peak_but_not_in_net():
    with proflens.record("memory") as run:
        kept = np.ones(10 * MIB, np.uint8)
        for _ in range(3):
            np.ones(30 * MIB, np.uint8).max()
        del kept
    report = run.profile.to_dict()
    expected = {"allocated": near(90 * MIB), "net": near(0), "peak": near(40 * MIB), "rise": near(30 * MIB)}
    assert {key: ram(report, ".max()")[key] for key in expected} == expected
    assert ram(report, "del kept")["net"] == near(-10 * MIB)
    peak = report["memory"]["cpu"]
    assert (peak["peak"], peak["line"]) == (near(40 * MIB), line(report, ".max()")["line"])
    assert [(block["bytes"], block["line"]) for block in peak["blocks"][:2]] == [
        (30 * MIB, peak["line"]),
        (10 * MIB, line(report, "kept =")["line"]),
    ]


def test_small_objects_agree_with_tracemalloc():
    def build():
        return [(number + 0.5, str(number) * 5) for number in range(100_000)]

    gc.collect()  # or a collection during a build would free what other tests left
    tracemalloc.start()
    objects = build()
    requested = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    with proflens.record("memory") as run:
        objects = None
        objects = build()
        del objects
    report = run.profile.to_dict()
    assert requested <= ram(report, "objects = build()")["net"] <= requested + 300_000 * 15  # sizes round up
    assert ram(report, "objects = None")["net"] == pytest.approx(ram(report, "del objects")["net"], rel=0.01)
    assert ram(report, "del objects")["net"] == pytest.approx(
        -ram(report, "objects = build()")["net"], rel=0.02
    )


def test_a_loop_that_allocates_nothing_shows_nothing(tmp_path):
    body = "".join(f"    value = {number % 9}\n" for number in range(300))
    path = tmp_path / "long.py"
    path.write_text(f"def callee():\n{body}def main(passes):\n    for _ in passes:\n        callee()\n")
    namespace = {}
    exec(compile(path.read_text(), str(path), "exec"), namespace)
    passes = [None] * 2000
    with proflens.record("memory") as run:
        namespace["main"](passes)
    rows = [row["memory"]["cpu"] for row in run.profile.to_dict()["lines"] if row["file"] == str(path)]
    assert max(max(row["allocated"], abs(row["net"])) for row in rows) < 16_000  # 2000 passes of even 8 B


def test_line_changes_sum_to_the_function_and_callers_cover_callees():
    def inner():
        return len(bytearray(50 * MIB))

    def outer():
        chunks = []
        for _ in range(5):
            chunks.append(bytearray(MIB))
            inner()
        chunks.pop()
        return chunks

    with proflens.record("memory") as run:
        outer()
    report = run.profile.to_dict()
    lines = [row["memory"]["cpu"] for row in report["lines"] if row["function"].endswith("outer")]
    [function] = [row["memory"]["cpu"] for row in report["functions"] if row["name"].endswith("outer")]
    assert sum(row["net"] for row in lines) == pytest.approx(function["net"], abs=1024)
    assert function["net"] == calls(report, "outer")[0]["memory"]["cpu"]["net"] == near(4 * MIB)
    assert ram(report, "    inner()")["peak"] >= ram(report, "50 * MIB")["peak"] == near(55 * MIB)


def test_memory_after_an_await_is_charged_to_its_line_and_not_to_other_tasks():
    async def allocate():
        await asyncio.sleep(0)
        return bytearray(50 * MIB)

    async def idle():
        await asyncio.sleep(0.01)

    async def main():
        await asyncio.gather(idle(), allocate())

    with proflens.record("memory") as run:
        asyncio.run(main())
    report = run.profile.to_dict()
    assert ram(report, "50 * MIB")["net"] == near(50 * MIB)
    assert ram(report, "sleep(0.01)")["allocated"] == near(0)


def test_a_thread_is_charged_its_own_bytes_and_sees_the_peak_of_all():
    def work():
        bytearray(20 * MIB)

    thread = threading.Thread(target=work)
    with proflens.record("memory") as run:
        thread.start(), thread.join()
    report = run.profile.to_dict()
    assert ram(report, "20 * MIB")["rise"] == near(20 * MIB)
    assert (ram(report, ".join()")["rise"], ram(report, ".join()")["peak"]) == (near(0), near(20 * MIB))


def test_a_block_older_than_the_recording_lowers_net_but_hides_no_peak():
    old, small = bytearray(40 * MIB), [number + 0.5 for number in range(200_000)]
    with proflens.record("memory") as run:
        del small
        del old
        bytearray(10 * MIB)
    report = run.profile.to_dict()
    assert ram(report, "del old")["net"] == near(-40 * MIB)
    assert 10 * MIB <= report["memory"]["cpu"]["peak"] == near(10 * MIB)


def test_anonymous_mappings_count_and_files_do_not(tmp_path):
    (tmp_path / "data").write_bytes(bytes(8 * MIB))
    with open(tmp_path / "data", "r+b") as file, proflens.record("memory") as run:
        anonymous = mmap.mmap(-1, 8 * MIB, flags=mmap.MAP_PRIVATE)
        anonymous.resize(3 * MIB)
        anonymous.close()
        mmap.mmap(file.fileno(), 0).close()
    report = run.profile.to_dict()
    changes = [ram(report, text)["net"] for text in ("anonymous =", ".resize", "anonymous.close")]
    assert changes == [near(8 * MIB), near(-5 * MIB), near(-3 * MIB)]
    assert ram(report, "fileno")["rise"] == near(0)


LIBRARY = """
#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>
void* volatile kept;
void* (*volatile allocator)(size_t) = malloc;
void churn(size_t size) {
  void* block;
  kept = malloc(size), free(kept);
  kept = calloc(size, 1), kept = realloc(kept, 2 * size), free(kept);
  kept = aligned_alloc(64, size), free(kept);
  kept = allocator(size), free(kept);
  if (!posix_memalign(&block, 64, size)) kept = block, free(kept);
}
void* keep(void* size) { return kept = malloc((size_t)size); }
void keep_in_thread(size_t size) {
  pthread_t thread;
  pthread_create(&thread, 0, keep, (void*)size), pthread_join(thread, 0);
}
void map_and_cut(size_t size) {
  char* start = mmap(0, 4 * size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  munmap(start + size, size), munmap(start, size);
}
int finds_plugin(void) { return dlopen("libplugin.so", RTLD_NOW) != 0; }
"""


@pytest.mark.parametrize(
    "flags", [["-Wl,-z,lazy"], ["-fno-plt", "-Wl,-z,now,-z,relro"]], ids=["lazy", "relro"]
)
def test_a_library_loaded_after_the_start_is_seen(sandbox, flags):
    sandbox.write("library.c", LIBRARY)
    sandbox.write("plugins/plugin.c", "int plugin;")
    for arguments in (
        ["plugins/plugin.c", "-o", "plugins/libplugin.so"],
        ["library.c", "-o", "library.so", "-pthread", "-ldl", "-Wl,-rpath,$ORIGIN/plugins", *flags],
    ):
        subprocess.run(["cc", "-shared", "-fPIC", *arguments], cwd=sandbox.folder, check=True)
    size = ctypes.c_size_t(4 * MIB)
    with proflens.record("memory") as run:
        library = ctypes.CDLL(str(sandbox.folder / "library.so"))
        library.churn(size)
        library.keep_in_thread(size)
        library.map_and_cut(size)
        assert library.finds_plugin()  # through its own run path
    report = run.profile.to_dict()
    churn = ram(report, "library.churn")
    assert (churn["allocated"], churn["rise"], churn["net"]) == (near(24 * MIB), near(8 * MIB), near(0))
    assert ram(report, "keep_in_thread")["net"] == near(4 * MIB)
    assert ram(report, "map_and_cut")["net"] == near(8 * MIB)


@pytest.mark.parametrize(
    "environment", [{"PYTHONMALLOC": "malloc"}, {"PYTHONMALLOC": "debug"}, {"PYTHONTRACEMALLOC": "1"}]
)
def test_other_python_allocators_are_measured_too(sandbox, environment):
    report = sandbox.run(f"kept = bytearray({9 * MIB})", env=environment)
    assert ram(report, "kept")["net"] == near(9 * MIB)


def test_tracemalloc_may_start_and_stop_across_a_recording():
    run = proflens.record("memory").start()
    tracemalloc.start()
    run.stop()
    kept = bytearray(MIB)
    assert tracemalloc.get_traced_memory()[0] >= len(kept)
    tracemalloc.stop()
    with proflens.record("memory") as run:
        kept = [number + 0.5 for number in range(100_000)]
    assert ram(run.profile.to_dict(), "+ 0.5")["allocated"] > 100_000 * 32


def test_constructors_in_a_warmed_up_loop(sandbox):
    report = sandbox.run(
        """
        import proflens

        class Point:
            def __init__(self, size):
                self.data = bytearray(size)  # the interpreter comes to inline this call

        def build():
            return [len(Point(2**20).data) for _ in range(100)]

        build()
        with proflens.record():
            build()
    """,
        "--measure=exact",
    )
    assert line(report, "self.data =")["hits"] == 200


def test_a_loop_inside_one_line_rises_from_the_start_of_the_line():
    with proflens.record("memory") as run:
        len([bytearray(MIB) for _ in range(10)])
        exec(compile("for _ in range(8): kept.append(bytearray(2**20))", "<loop>", "exec"), {"kept": []})
    report = run.profile.to_dict()
    assert (ram(report, "len([")["rise"], ram(report, "len([")["net"]) == (near(10 * MIB), near(0))
    [loop] = [row for row in report["lines"] if row["file"] == "<loop>"]
    assert (loop["hits"], loop["memory"]["cpu"]["rise"]) == (9, near(8 * MIB))
