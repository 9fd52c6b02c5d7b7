"""Real runtimes: GCC's, a renamed copy of it as wheels carry, and LLVM's."""

import ctypes.util
import subprocess
from pathlib import Path

import pytest
from programs import MS, calls, path_of

REGIONS = """
#include <omp.h>
#include <unistd.h>

void uneven(void) {
  #pragma omp parallel num_threads(2)
  {
    #pragma omp for schedule(static)
    for (int i = 0; i < 2; ++i) if (i) usleep(400000);
    __sync_synchronize();  // keeps the loop's barrier; a system call could cost the idle thread its core
  }
}

int members(void) {
  int seen = 0;
  #pragma omp parallel num_threads(3) reduction(|: seen)
  seen = 1 << omp_get_thread_num();
  return seen;
}

long cells[100];
#define FILL for (int i = 0; i < 100; ++i) cells[i] += i;

long every_kind(void) {
  long total = 0;
  #pragma omp parallel for schedule(dynamic, 3) num_threads(2)
  FILL
  #pragma omp parallel for schedule(guided) num_threads(2)
  FILL
  #pragma omp parallel for schedule(monotonic: runtime) num_threads(2)
  FILL
  #pragma omp parallel sections num_threads(2)
  {
    #pragma omp section
    cells[0] += 1;
    #pragma omp section
    cells[1] += 1;
  }
  #pragma omp parallel num_threads(2) reduction(task, +: total)
  {
    #pragma omp task in_reduction(+: total)
    total += 10;
  }
  for (int i = 0; i < 100; ++i) total += cells[i];
  return total;
}

void nested(void) {
  #pragma omp parallel num_threads(2)
  members();
}
"""

# What clang emits for a region that shares these variables.
FORKS = """
typedef struct { int words[4]; const char* source; } Location;
static Location here = {{0, 2}, ";unknown;unknown;0;0;;"};
void __kmpc_fork_call(Location*, int, void*, ...);
void __kmpc_push_num_threads(Location*, int, int);
int __kmpc_global_thread_num(Location*);
static long total;
""" + "".join(
    f"""
    static void body{n}(int* global, int* local {"".join(f", long v{i}" for i in range(n))}) {{
      __sync_fetch_and_add(&total, *local {"".join(f" + {i} * v{i}" for i in range(n))});
    }}
    long fork{n}(void) {{
      total = 0;
      __kmpc_push_num_threads(&here, __kmpc_global_thread_num(&here), 2);
      __kmpc_fork_call(&here, {n}, body{n} {"".join(f", {i}L" for i in range(n))});
      return total;
    }}
    """
    for n in (0, 9, 64, 65)
)


def llvm_runtime():
    name = ctypes.util.find_library("omp")
    return f"-l:{name}" if name else pytest.skip("LLVM's libomp is not installed")


def with_runtime(build, name, *libraries):
    """gcc lowers the pragmas, and the libraries come before its own."""
    return build(name, REGIONS, "-fopenmp", "-Wl,--as-needed", *libraries)


def regions(report):
    return {path_of(report, row)[-2]: row for row in calls(report, "omp parallel")}


@pytest.mark.parametrize(("runtime", "measure"), [("gcc", "samples"), ("gcc", "exact"), ("llvm", "samples")])
def test_regions_threads_and_imbalance(sandbox, build, runtime, measure):
    library = with_runtime(build, runtime, *([llvm_runtime()] if runtime == "llvm" else []))
    report = sandbox.run(
        f"""
        import ctypes
        library = ctypes.CDLL({library!r})
        def uneven(): library.uneven()
        def members(): return library.members()
        def every_kind(): return library.every_kind()
        def nested(): library.nested()
        uneven(), nested()
        assert [members(), members(), every_kind()] == [7, 7, 3 * 4950 + 2 + 20]
        assert ("libomp" in open("/proc/self/maps").read()) == {runtime == "llvm"}
        """,
        f"--measure={measure}",
        "--wrap=openmp",
    )
    found = regions(report)
    assert {name: row["count"] for name, row in found.items()} == {
        "uneven": 1,
        "members": 2,
        "every_kind": 5,
        "nested": 1,
    }
    threads = found["members"]["metrics"]["threads"]
    assert (threads["min"], threads["max"]) == (3, 3)
    # One thread works for 400 ms while the other waits at the loop's barrier; shared out, it would be 200.
    assert found["uneven"]["time_ns"] >= 400 * MS
    assert 100 * MS < found["uneven"]["metrics"]["imbalance"]["sum"] <= found["uneven"]["time_ns"] / 2
    assert report["communication"] == []


def test_each_library_keeps_its_own_copy_of_the_runtime(sandbox, build):
    original = subprocess.check_output(["gcc", "-print-file-name=libgomp.so.1"], text=True).strip()
    copy = sandbox.folder / "libgoth.so.1"
    copy.write_bytes(Path(original).read_bytes().replace(b"libgomp.so.1", b"libgoth.so.1"))
    first, second = with_runtime(build, "gcc"), with_runtime(build, "copy", copy, f"-Wl,-rpath,{copy.parent}")
    report = sandbox.run(
        f"""
        import ctypes
        def first(): return ctypes.CDLL({first!r}).members()
        def second(): return ctypes.CDLL({second!r}).members()
        assert [first(), second(), first()] == [7, 7, 7]
        assert "libgoth" in open("/proc/self/maps").read()
        """,
        "--wrap=openmp",
    )
    assert {name: row["count"] for name, row in regions(report).items()} == {"first": 2, "second": 1}


def test_llvm_s_own_entry_point_passes_on_every_shared_variable(sandbox, build):
    report = sandbox.run(
        f"""
        import ctypes
        library = ctypes.CDLL({build("forks", FORKS, llvm_runtime())!r})
        for n in (0, 9, 64, 65):
            assert library[f"fork{{n}}"]() == 1 + 2 * sum(i * i for i in range(n))
        """,
        "--wrap=openmp",
    )
    (row,) = calls(report, "omp parallel")
    assert (row["count"], row["metrics"]["threads"]["min"]) == (3, 2)  # the last has too many to be seen


def test_torch_s_regions(sandbox):
    report = sandbox.run(
        """
        import torch
        torch.set_num_threads(2)
        values = torch.ones(1_000_000)
        def add(): return values + values
        assert all(add()[-1] == 2 for _ in range(5))
        """,
        "--wrap=openmp",
        "--measure=calls",
    )
    row = regions(report)["add"]
    assert (row["count"], row["line"], row["metrics"]["threads"]["max"]) == (5, None, 2)


# All in which a thread waits for its team, with the number of arguments of each.
BARRIERS = {
    **dict.fromkeys(("GOMP_barrier", "GOMP_loop_end", "GOMP_sections_end"), 0),
    **dict.fromkeys(("GOMP_barrier_cancel", "GOMP_loop_end_cancel", "GOMP_sections_end_cancel"), 0),
    "__kmpc_barrier": 2,
    "__kmpc_cancel_barrier": 2,
    "__kmpc_copyprivate": 6,
    "__kmpc_reduce": 7,
    "__kmpc_reduce_nowait": 7,
    "__kmpc_end_reduce": 3,
}


def test_no_barrier_is_busy_and_each_keeps_its_arguments_and_result(sandbox, build):
    """A stand-in runs a team's two members in turn, so that a manual clock can say how long each took."""
    runtime = """
        void (*spend)(void); int works;
        void GOMP_parallel(void body(void*), void* data) { for (works = 0; works < 2; ++works) body(data); }
        """
    program = "extern void (*spend)(void); extern int works; void GOMP_parallel(void*, void*); int result;"
    for name, count in BARRIERS.items():
        words = [f"word{i}" for i in range(count)]
        parameters = ", ".join(f"long {word}" for word in words) or "void"
        runtime += f"int {name}({parameters}) {{ spend(); return {' + '.join(['1', *words])}; }}"
        program += f"""
            int {name}({parameters});
            static void in{name}(void* data) {{
              if (works) spend(); else result = {name}({", ".join(str(2 << i) for i in range(count))});
            }}
            int at{name}(void (*given)(void)) {{ spend = given; GOMP_parallel(in{name}, 0); return result; }}
            """
    sandbox.python(
        "-c",
        f"""if True:
        import ctypes, proflens
        from proflens.recorder import _native
        library = ctypes.CDLL({build("program", program, build("runtime", runtime))!r})
        spend = ctypes.CFUNCTYPE(None)(lambda: _native.advance_clock(100))
        _native.use_manual_clock(True)
        with proflens.record("ranges", wrap="openmp") as run:
            for name, count in {BARRIERS}.items():
                with proflens.Range(name):
                    assert library["at" + name](spend) == (2 << count) - 1, name
        run.profile.save("barriers.proflens")
        """,
    )
    found = regions(sandbox.report("barriers.proflens"))
    imbalance = {name: row["metrics"]["imbalance"]["sum"] for name, row in found.items()}
    assert imbalance == dict.fromkeys(BARRIERS, 50)
