"""NCCL against a stand-in, malloc against libc, and what all wrappers share."""

import ctypes
import os
import threading

import pytest
from programs import calls, path_of

import proflens
from proflens import ProflensError, Range

# The prototypes are those of nccl.h. A communicator is its size, its rank, and a flag that is 1 if
# it does not block and 2 once it is busy.
PROTOTYPES = {
    "AllReduce": "const void* s, void* r, size_t count, int type, int op, int* comm, void* stream",
    "Broadcast": "const void* s, void* r, size_t count, int type, int root, int* comm, void* stream",
    "Bcast": "void* b, size_t count, int type, int root, int* comm, void* stream",
    "Reduce": "const void* s, void* r, size_t count, int type, int op, int root, int* comm, void* stream",
    "AllGather": "const void* s, void* r, size_t count, int type, int* comm, void* stream",
    "ReduceScatter": "const void* s, void* r, size_t count, int type, int op, int* comm, void* stream",
    "AlltoAll": "const void* s, void* r, size_t count, int type, int* comm, void* stream",
    "Scatter": "const void* s, void* r, size_t count, int type, int root, int* comm, void* stream",
    "Send": "const void* s, size_t count, int type, int peer, int* comm, void* stream",
    "Recv": "void* r, size_t count, int type, int peer, int* comm, void* stream",
}
NCCL = """
#include <stddef.h>
int ncclCommCount(int* comm, int* count) { *count = comm[0]; return comm[2] == 2 ? 4 : 0; }
int ncclCommUserRank(int* comm, int* rank) { *rank = comm[1]; return 0; }
""" + "".join(
    f"int nccl{name}({arguments}) {{ if (comm[2]) return comm[2] = 2, 7;"
    "  return comm[0] == 4 && stream == (void*)42 ? 0 : 4; }\n"
    for name, arguments in PROTOTYPES.items()
)
CALLER = (
    "#include <pthread.h>\n#include <stdlib.h>\n"
    + "".join(f"int nccl{name}({arguments});\n" for name, arguments in PROTOTYPES.items())
    + """
    enum { INT8 = 0, INT64 = 4, HALF = 6, FLOAT = 7, DOUBLE = 8, BFLOAT16 = 9 };
    static int comm[] = {4, 1, 0};
    #define END comm, (void*)42

    int reduce_all(void) { return ncclAllReduce(0, 0, 1000, FLOAT, 0, END); }
    int fail(void) { return ncclAllReduce(0, 0, 1000, FLOAT, 0, comm, 0); }
    int without_blocking(void) { return ncclReduceScatter(0, 0, 10, FLOAT, 0, (int[]){4, 1, 1}, 0); }
    int every_kind(void) {
      return reduce_all() | ncclAllReduce(0, 0, 1L << 32, BFLOAT16, 0, END)
        | ncclBroadcast(0, 0, 3, INT64, 0, END) | ncclBcast(0, 5, INT8, 0, END)
        | ncclReduce(0, 0, 7, DOUBLE, 0, 0, END) | ncclAllGather(0, 0, 9, HALF, END)
        | ncclReduceScatter(0, 0, 10, FLOAT, 0, END) | ncclAlltoAll(0, 0, 2, FLOAT, END)
        | ncclScatter(0, 0, 100, INT8, 1, END) | ncclScatter(0, 0, 1, INT8, 0, END)
        | ncclSend(0, 6, FLOAT, 2, END) | ncclRecv(0, 6, 99, 2, END);
    }

    void* allocate(void* times) {
      for (long i = 0; i < (long)times; ++i) {
        void* aligned;
        if (posix_memalign(&aligned, 64, 5000) == 0) free(aligned);
        free(realloc(malloc(100), 7000));
        free(calloc(3, 11));
      }
      return 0;
    }

    void allocate_on_threads(long times) {
      pthread_t threads[4];
      for (int i = 0; i < 4; ++i) pthread_create(&threads[i], 0, allocate, (void*)times);
      for (int i = 0; i < 4; ++i) pthread_join(threads[i], 0);
    }
    """
)


@pytest.fixture(scope="module")
def library(build):
    return ctypes.CDLL(build("caller", CALLER, "-fno-builtin", "-pthread", build("nccl_stand_in", NCCL)))


def communication(run):
    return {row["name"]: (row["count"], row["bytes"]) for row in run.profile.to_dict()["communication"]}


@pytest.mark.parametrize("measure", ["time", "samples"])
def test_nccl_has_counts_and_bytes_but_no_time(library, measure):
    with proflens.record(measure, wrap="nccl") as run:
        results = library.every_kind(), library.fail()
    assert results == (0, 4)
    assert communication(run) == {
        "ncclAllReduce": (3, 4000 + 2**33),
        "ncclBroadcast": (1, 24),
        "ncclBcast": (1, 5),
        "ncclReduce": (1, 56),
        "ncclAllGather": (1, 18),
        "ncclReduceScatter": (1, 160),
        "ncclAlltoAll": (1, 32),
        "ncclScatter": (2, 401),
        "ncclSend": (1, 24),
        "ncclRecv": (1, None),  # of a type that is not known
    }
    report = run.profile.to_dict()
    assert {row["time_ns"] for row in report["communication"] + calls(report, "ncclSend")} == {None}
    assert "ncclAllReduce" in str(run.profile)


def test_a_non_blocking_communicator_is_asked_nothing_while_it_is_busy(library):
    with proflens.record("ranges", wrap="nccl") as run:
        assert library.without_blocking() == 7
    assert communication(run) == {"ncclReduceScatter": (1, 160)}


def test_calls_go_only_to_the_recordings_that_want_them(library):
    with proflens.record("ranges", wrap=["nccl"]) as outer:
        library.reduce_all()
        with proflens.record("ranges") as plain, proflens.record("ranges", wrap="NCCL") as inner:
            library.reduce_all()
    assert library.reduce_all() == 0
    with proflens.record("ranges", wrap="nccl") as later:
        pass
    assert communication(outer) == {"ncclAllReduce": (2, 8000)}
    assert communication(inner) == {"ncclAllReduce": (1, 4000)}
    assert communication(plain) == communication(later) == {}


def two_ranges(library, **options):
    with proflens.record("ranges", wrap="nccl", **options) as run:
        for name in "ab":
            with Range("outer"), Range(name):
                library.reduce_all()
    report = run.profile.to_dict()
    assert communication(run) == {"ncclAllReduce": (2, 8000)}
    return [(path_of(report, row), row["count"]) for row in calls(report, "ncclAllReduce")]


def test_nodes_follow_the_shape_of_the_tree(library, monkeypatch):
    nested = [(["outer", name, "ncclAllReduce"], 1) for name in "ab"]
    assert two_ranges(library) == two_ranges(library, timeline=True) == nested
    assert two_ranges(library, flat=True) == [(["ncclAllReduce"], 2)]
    assert two_ranges(library, max_depth=2) == []
    monkeypatch.setenv("PROFLENS_MAX_NODES", "1")
    two_ranges(library)


def test_a_thread_has_its_own_nodes(library):
    with proflens.record("ranges", wrap="nccl") as run, Range("main"):
        for target in (Range("side")(lambda: library.reduce_all()), library.reduce_all):
            thread = threading.Thread(target=target)
            thread.start()
            thread.join()
    report = run.profile.to_dict()
    paths = [path_of(report, row) for row in calls(report, "ncclAllReduce")]
    assert sorted(paths) == [["ncclAllReduce"], ["side", "ncclAllReduce"]]


def allocations(report, under):
    return {
        row["name"]: (row["count"], row["metrics"].get("bytes", {}).get("sum"))
        for row in report["calls"]
        if row["kind"] == "native" and path_of(report, row)[-2:-1] == [under]
    }


@pytest.mark.parametrize("measure", ["ranges", "memory", "samples"])
def test_malloc_counts_calls_and_requested_bytes(library, measure):
    allocate, times = library.allocate, ctypes.c_long(1000)
    with proflens.record(measure, wrap="malloc") as run, Range("block"):
        allocate(times)
    assert allocations(run.profile.to_dict(), "block") == {
        "malloc": (1000, 100_000),
        "realloc": (1000, 7_000_000),
        "calloc": (1000, 33_000),
        "posix_memalign": (1000, 5_000_000),
        "free": (3000, None),
    }


@pytest.mark.parametrize("measure", ["ranges", "samples"])
def test_what_native_threads_allocate_belongs_to_the_call_that_started_them(library, measure):
    with proflens.record(measure, wrap="malloc") as run, Range("block"):
        library.allocate_on_threads(ctypes.c_long(20_000))
    assert allocations(run.profile.to_dict(), "block")["posix_memalign"] == (80_000, 400_000_000)


def test_a_tensor_counts_once_whether_or_not_memory_is_measured():
    import torch

    for measure in ("ranges", "memory", "samples"):
        with proflens.record(measure, wrap="malloc") as run, Range("block"):
            torch.empty(1_000_000, dtype=torch.uint8)
        found = allocations(run.profile.to_dict(), "block")
        assert found["c10::alloc_cpu"] == (1, 1_000_000)
        assert "posix_memalign" not in found


def test_forks_and_stops_while_threads_are_inside_wrappers(sandbox, library):
    sandbox.write(
        "program.py",
        f"""
        import ctypes, os, threading, proflens
        library = ctypes.CDLL({library._name!r})
        threading.Thread(target=library.allocate_on_threads, args=[ctypes.c_long(2**60)], daemon=True).start()
        for _ in range(20):
            with proflens.record("ranges", wrap="malloc,nccl") as run:
                library.reduce_all()
                if not (child := os.fork()):
                    os._exit(library.reduce_all())
                assert os.waitpid(child, 0)[1] == 0
        print(sum(row["count"] for row in run.profile.to_dict()["communication"]), flush=True)
        os._exit(0)
        """,
    )
    assert sandbox.python("program.py").stdout == "2\n"


def test_a_library_that_no_process_calls_gives_one_notice(sandbox, library):
    report = sandbox.run(
        f"""
        import ctypes, os
        if not os.fork():
            ctypes.CDLL({library._name!r}).reduce_all()
        else:
            os.wait()
        """,
        "--wrap=mpi,nccl",
        "--wrap=malloc",
    )
    (notice,) = report["notices"]
    assert notice.startswith("Wrapping mpi recorded nothing")
    assert [row["name"] for row in report["communication"]] == ["ncclAllReduce"]
    assert calls(report, "malloc")


def test_an_mpi_with_an_unknown_abi_has_counts_and_says_why_it_has_no_bytes(sandbox, build):
    mpi = build("other_mpi", "int MPI_Init() { return 0; } int MPI_Bcast() { return 0; }")
    caller = build("broadcaster", "int MPI_Bcast(); int send(void) { return MPI_Bcast(0, 8, 1, 0, 0); }", mpi)
    report = sandbox.run(f"import ctypes\nctypes.CDLL({caller!r}).send()", "--wrap=mpi")
    rows = [(row["name"], row["count"], row["bytes"]) for row in report["communication"]]
    assert rows == [("MPI_Bcast", 1, None)]
    (notice,) = report["notices"]
    assert notice.startswith("MPI calls have no bytes")


def test_timemory_s_function_wrappers(sandbox, library, build):
    region = build("region", "void region(void) {\n#pragma omp parallel\n__sync_synchronize(); }", "-fopenmp")
    sandbox.write(
        "program.py",
        f"""
        import ctypes, json
        import proflens.compat.timemory as timemory
        from proflens.compat.timemory.tools import function_wrappers

        timemory.settings.memory_units = "B"
        timemory.settings.library_dtor = False
        library = ctypes.CDLL({library._name!r})
        allocate, times = library.allocate, ctypes.c_long(10)

        @function_wrappers("NCCL", nccl=False, mallocp=False)
        def recurse(depth):
            depth and recurse(depth - 1)
            library.reduce_all()

        with function_wrappers(ncclp=True):
            library.reduce_all()
            timemory.clear()
            library.reduce_all()
        recurse(1)
        library.reduce_all()
        wrappers = function_wrappers("ompt", "memory")
        wrappers.start(), wrappers.start()
        assert wrappers.is_running()
        with timemory.marker(["wall_clock"], "outer", mode="blank"):
            allocate(times)
            ctypes.CDLL({region!r}).region()
        wrappers.stop()
        assert not wrappers.is_running()
        allocate(times)
        try:
            function_wrappers(cuda=False)
        except RuntimeError:
            assert timemory.size("nccl_comm_data") == {{"nccl_comm_data": 1}}
            print(timemory.get_text())
        """,
    )
    result = sandbox.python("program.py")
    cells = [[cell.strip() for cell in line.strip("|").split(" | ")] for line in result.stdout.splitlines()]
    rows = {row[0].removeprefix(">>> "): row[1:6] for row in cells if row[0].startswith(">>>")}
    assert rows["ncclAllReduce"] == ["3", "0", "nccl_comm_data", "B", "12000.000"]
    assert rows["posix_memalign"] == ["10", "0", "malloc_gotcha", "B", "50000.000"]
    assert rows["|_omp parallel"][:3] == ["1", "1", "wall"]
    assert result.stderr == ""


@pytest.mark.parametrize("wrap", ["mpi,cuda", ["mpi", 3], True, b"mpi"])
def test_an_unknown_name_is_refused(wrap):
    with pytest.raises(ProflensError, match=r"cannot wrap .*; choose from mpi, openmp, malloc, nccl"):
        proflens.record(wrap=wrap)


def test_run_refuses_an_unknown_name_before_it_starts(sandbox):
    sandbox.write("program.py", "open('ran', 'w')")
    result = sandbox.proflens("run", "--wrap", "mpi,omp", "program.py", status=2)
    assert result.stderr.count("\n") == 1
    assert "'omp'" in result.stderr
    assert os.listdir(sandbox.folder) == ["program.py"]
