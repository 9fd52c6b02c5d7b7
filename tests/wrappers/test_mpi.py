"""Real MPI, through mpi4py. Every expected size is worked out from the program."""

# ruff: noqa: F811

import json
import pickle

import pytest
from mpi_launchers import find_mpi, mpi  # noqa: F401
from programs import calls, path_of
from running import killed_once

import proflens

# Each case is recorded on its own, so that its figures are not mixed with another's.
HARNESS = """
import json
import numpy as np
import proflens
from mpi4py import MPI

world = MPI.COMM_WORLD
rank, size = world.rank, world.size
def doubles(count): return np.full(count, rank + 1.0)

{cases}

found = {{}}
for name, case in list(globals().items()):
    if name.startswith("case_"):
        with proflens.record(wrap="mpi") as run:
            case()
        rows = run.profile.to_dict()["communication"]
        assert all(row["time_ns"] > 0 for row in rows)
        found[name[5:]] = {{row["name"][4:]: [row["count"], row["bytes"]] for row in rows}}
json.dump(found, open(f"{{rank}}.json", "w"))
"""


def figures(mpi, sandbox, ranks, cases):
    """For each case, a list with each rank's count and bytes by function."""
    sandbox.write("cases.py", HARNESS.format(cases=cases))
    mpi.python(sandbox, ranks, "cases.py")
    by_rank = [json.loads((sandbox.folder / f"{rank}.json").read_text()) for rank in range(ranks)]
    return {case: [found[case] for found in by_rank] for case in by_rank[0]}


POINT_TO_POINT = """
def sending(*counts):
    for tag, count in enumerate(counts):
        world.Send(doubles(count), 1, tag)

def posted(how_many):
    return [world.Irecv(doubles(5000), 0, tag) for tag in range(how_many)]

def case_blocking():
    if rank == 0:
        return sending(1000, 0, 3)
    status, buffer = MPI.Status(), doubles(5000)
    world.Recv(buffer, 0, 0)
    world.Recv(buffer, 0, 1)
    world.Recv(buffer, 0, 2, status)
    assert (status.Get_count(MPI.DOUBLE), status.tag, buffer.sum()) == (3, 2, 9000)

def case_nobody():
    world.Send(doubles(10), MPI.PROC_NULL)
    world.Recv(doubles(10), MPI.PROC_NULL)
    world.Irecv(doubles(10), MPI.PROC_NULL).Wait()

def case_exchange():
    world.Sendrecv(doubles(10 + rank), 1 - rank, 0, doubles(100), 1 - rank)
    world.Sendrecv_replace(doubles(5), 1 - rank, 0, 1 - rank)

def case_strided():
    column = MPI.DOUBLE.Create_vector(10, 1, 7).Commit()
    world.Send([doubles(200), 2, column], 1) if rank == 0 else world.Recv([doubles(200), 3, column], 0)

def case_wait():
    (world.Isend(doubles(7), 1) if rank == 0 else posted(1)[0]).Wait()

def case_waitall():
    if rank == 0:
        return sending(1, 20, 300, 1, 20)
    MPI.Request.Waitall(posted(3))
    statuses = []
    MPI.Request.Waitall([MPI.REQUEST_NULL, *(world.Irecv(doubles(50), 0) for _ in "ab")], statuses)
    assert [status.Get_count(MPI.DOUBLE) for status in statuses] == [0, 1, 20]

def polling(complete):
    def case():
        if rank == 0:
            world.Barrier()
            return sending(1, 20, 300)
        requests = posted(3)
        assert not MPI.Request.Testall(requests) and not requests[0].Test()
        world.Barrier()
        while any(requests):
            complete(requests)
    return case

for how in "Waitany Waitsome Testany Testsome Testall".split():
    globals()["case_" + how] = polling(getattr(MPI.Request, how))
case_Test = polling(lambda requests: [request.Test() for request in requests])

def case_cancelled():
    request = world.Irecv(doubles(10), 1 - rank, 99)
    request.Cancel()
    request.Wait()

def case_persistent():
    request = world.Send_init(doubles(4), 1) if rank == 0 else world.Recv_init(doubles(90), 0)
    for _ in range(3):
        request.Start()
        request.Wait()
        request.Wait()
    MPI.Prequest.Startall([request])
    request.Wait()
    request.Free()

def case_pickled():
    if rank == 0:
        world.send("x" * 5000, 1)
        world.isend([1, 2, 3], 1).wait()
    else:
        assert world.recv(source=0) == "x" * 5000
        assert world.irecv(source=0).wait() == [1, 2, 3]

def case_one_sided():
    window = MPI.Win.Allocate(800, 8, comm=world)
    window.Fence()
    window.Put(doubles(6), 1 - rank)
    window.Fence()
    window.Get(doubles(2), 1 - rank)
    window.Fence()
    window.Free()

def case_failed():
    try:
        world.Send(doubles(4), 77)
    except MPI.Exception as error:
        assert error.Get_error_class() == MPI.ERR_RANK
"""


def pickled(value):
    return len(pickle.dumps(value, pickle.HIGHEST_PROTOCOL))


def test_point_to_point_sizes_are_those_of_the_messages(mpi, sandbox):
    found = figures(mpi, sandbox, 2, POINT_TO_POINT)
    for how in ("Waitany", "Waitsome", "Testany", "Testsome", "Testall", "Test"):
        sender, receiver = found.pop(how)
        assert sender["Send"] == receiver["Irecv"] == [3, 8 * 321], how
        assert receiver[how][0] >= 1
    text, numbers = pickled("x" * 5000), pickled([1, 2, 3])
    reused = {"Start": [3, 96], "Startall": [1, 32], "Wait": [7, None], "Request_free": [1, None]}
    assert found == {
        "blocking": [{"Send": [3, 8024]}, {"Recv": [3, 8024]}],
        "nobody": [{"Send": [1, 0], "Recv": [1, 0], "Irecv": [1, 0], "Wait": [1, None]}] * 2,
        "exchange": [{"Sendrecv": [1, 8 * 21], "Sendrecv_replace": [1, 80]}] * 2,
        "strided": [{"Send": [1, 160]}, {"Recv": [1, 160]}],
        "wait": [{"Isend": [1, 56], "Wait": [1, None]}, {"Irecv": [1, 56], "Wait": [1, None]}],
        "waitall": [{"Send": [5, 8 * 342]}, {"Irecv": [5, 8 * 342], "Waitall": [2, None]}],
        "cancelled": [{"Irecv": [1, 0], "Wait": [1, None]}] * 2,
        "persistent": [{"Send_init": [1, None], **reused}, {"Recv_init": [1, None], **reused}],
        "pickled": [
            {"Send": [1, text], "Isend": [1, numbers], "Wait": [1, None]},
            {"Mprobe": [1, None], "Mrecv": [1, text], "Irecv": [1, numbers], "Wait": [1, None]},
        ],
        "one_sided": [{"Win_fence": [3, None], "Put": [1, 48], "Get": [1, 16]}] * 2,
        "failed": [{"Send": [1, None]}] * 2,
    }


COLLECTIVES = """
uneven, mine = [1, 2, 4], 2**rank

def case_reductions():
    values = doubles(1000)
    world.Allreduce(doubles(1000), values)
    world.Allreduce(MPI.IN_PLACE, values)
    assert (values == 18).all()
    world.Reduce(doubles(10), doubles(10), root=1)
    world.Scan(np.ones(3, "i2"), np.ones(3, "i2"))
    world.Reduce_scatter_block(doubles(6), doubles(2))
    world.Reduce_scatter(doubles(7), doubles(mine), uneven)
    world.Bcast(doubles(9))
    world.Barrier()

def case_gathers():
    world.Gather(doubles(2), doubles(6) if rank == 0 else None)
    world.Gatherv(MPI.IN_PLACE if rank == 2 else doubles(mine), [doubles(7), uneven], 2)
    world.Allgather(MPI.IN_PLACE, doubles(15))
    world.Allgatherv(doubles(mine), [doubles(7), uneven])

def case_scatters():
    world.Scatter(doubles(6) if rank == 1 else None, doubles(2), 1)
    world.Scatterv([doubles(7), uneven] if rank == 0 else None, MPI.IN_PLACE if rank == 0 else doubles(mine))

def case_all_to_all():
    world.Alltoall(doubles(6), doubles(6))
    world.Alltoallv([doubles(7), uneven], [doubles(3 * mine), [mine] * 3])
    types, places = [MPI.BYTE, MPI.INT, MPI.DOUBLE], [0, 8, 16]
    world.Alltoallw([doubles(3), [1] * 3, places, types], [doubles(3), [1] * 3, places, [types[rank]] * 3])

def case_later():
    buffers = doubles(5), doubles(3), doubles(6)
    MPI.Request.Waitall([world.Iallreduce(MPI.IN_PLACE, buffers[0]), world.Ibarrier()])
    request = world.Bcast_init(buffers[1])
    for _ in range(2):
        request.Start()
        request.Wait()
    request.Free()

def case_between_groups():
    local = world.Split(rank == 2)
    inter = local.Create_intercomm(0, world, 0 if rank == 2 else 2)
    root = [MPI.ROOT, MPI.PROC_NULL, 0][rank]
    inter.Bcast(doubles(4), root)
    inter.Gather(doubles(3), doubles(3), root)
    inter.Alltoall(doubles(2 if rank == 2 else 1), doubles(2 if rank == 2 else 1))

def case_pickled():
    assert world.bcast("y" * 300 if rank == 0 else None) == "y" * 300
"""


def test_a_collective_has_the_size_of_what_its_rank_puts_in(mpi, sandbox):
    found = figures(mpi, sandbox, 3, COLLECTIVES)
    for rank, mine in enumerate([8, 16, 32]):
        (count, size) = found["pickled"][rank]["Bcast"]
        assert count == 2
        assert size - pickled("y" * 300) in (4, 8)  # its length goes first
        assert {case: ranks[rank] for case, ranks in found.items() if case != "pickled"} == {
            "reductions": {
                "Allreduce": [2, 16_000],
                "Reduce": [1, 80],
                "Scan": [1, 6],
                "Reduce_scatter_block": [1, 48],
                "Reduce_scatter": [1, 56],
                "Bcast": [1, 72],
                "Barrier": [1, None],
            },
            "gathers": {
                "Gather": [1, 16],
                "Gatherv": [1, mine],
                "Allgather": [1, 40],
                "Allgatherv": [1, mine],
            },
            "scatters": {"Scatter": [1, [16, 48, 16][rank]], "Scatterv": [1, [56, 16, 32][rank]]},
            "all_to_all": {"Alltoall": [1, 48], "Alltoallv": [1, 56], "Alltoallw": [1, 13]},
            "later": {
                "Iallreduce": [1, 40],
                "Ibarrier": [1, None],
                "Waitall": [1, None],
                "Bcast_init": [1, None],
                "Start": [2, 48],
                "Wait": [2, None],
                "Request_free": [1, None],
            },
            "between_groups": {
                "Comm_split": [1, None],
                "Bcast": [1, [32, 0, 32][rank]],
                "Gather": [1, [0, 0, 24][rank]],
                "Alltoall": [1, [8, 8, 16][rank]],
            },
        }


def test_run_files_calls_under_their_line_and_tells_who_waited(mpi, sandbox):
    sandbox.write(
        "job.py",
        """
        import time
        from mpi4py import MPI

        def exchange():
            MPI.COMM_WORLD.Bcast(bytearray(100), root=1)

        for _ in range(5):  # a stall of rank 0 can cost it only one of its waits
            MPI.COMM_WORLD.Barrier()
            time.sleep(0.1 * MPI.COMM_WORLD.rank)
            exchange()
        """,
    )
    mpi.python(sandbox, 2, "-m", "proflens", "run", "-q", "--measure=time", "--wrap=mpi", "job.py")
    profile = proflens.load(sandbox.folder / "job.proflens")
    report = profile.to_dict()
    (broadcast,) = calls(report, "MPI_Bcast")
    assert path_of(report, broadcast) == ["<module>", "exchange", "MPI_Bcast"]
    assert (broadcast["kind"], broadcast["line"], broadcast["count"]) == ("native", 5, 10)
    assert broadcast["metrics"]["bytes"]["sum"] == 1000
    (caller,) = calls(report, "exchange")
    assert caller["self_ns"] == pytest.approx(caller["time_ns"] - broadcast["time_ns"], abs=10)
    rows = {row["rank"]: row for row in report["communication"] if row["name"] == "MPI_Bcast"}
    assert [rows[rank]["bytes"] for rank in (0, 1)] == [500, 500]
    waited = {process.rank: process.waiting_ns for process in profile._tables.processes}
    assert waited[0] >= rows[0]["time_ns"] > 0.2e9
    assert not any("Wrapping" in notice for notice in report["notices"])


def test_a_rank_killed_while_it_hangs_shows_the_call_that_it_hung_in(sandbox):
    source = """
        import os
        from mpi4py import MPI

        print(os.getpid(), flush=True)
        MPI.COMM_WORLD.Recv(bytearray(8), 0)
    """

    def has_hung(report):
        return any(row["time_ns"] > 0.2e9 for row in report["communication"] if row["time_ns"])

    report = killed_once(sandbox, source, has_hung, "--wrap=mpi", env=find_mpi("mpich").env)
    (row,) = report["communication"]
    assert (row["name"], row["count"], row["bytes"], report["complete"]) == ("MPI_Recv", 1, None, False)
    assert row["time_ns"] > 0.2e9
    assert calls(report, "MPI_Recv")[0]["line"] == 5


def test_timemory_s_function_wrappers(sandbox):
    sandbox.write(
        "program.py",
        """
        import proflens.compat.timemory as timemory
        timemory.settings.library_dtor = False
        with timemory.tools.function_wrappers("mpip"):
            from mpi4py import MPI
            MPI.COMM_WORLD.Bcast(bytearray(2_000_000))
        print(timemory.get_text())
        """,
    )
    lines = sandbox.python("program.py", env=find_mpi("mpich").env).stdout.splitlines()
    timed, sized = ([cell.strip() for cell in line.split("|")][2:7] for line in lines if "MPI_Bcast" in line)
    assert timed[:3] == ["1", "0", "wall"]
    assert sized == ["1", "0", "mpi_comm_data", "MB", "2.000"]


def test_c_code_built_for_the_standard_abi(sandbox, build):
    mpich = find_mpi("mpich")
    library = build(
        "standard_abi",
        """
        #include <mpi_abi.h>
        int exchange(void) {
          int sent[5] = {7}, received[50];
          MPI_Request requests[2];
          MPI_Init(0, 0);
          MPI_Isend(sent, 5, MPI_INT, 0, 0, MPI_COMM_WORLD, &requests[0]);
          MPI_Irecv(received, 50, MPI_INT, 0, 0, MPI_COMM_WORLD, &requests[1]);
          MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
          MPI_Send(sent, 5, MPI_INT, MPI_PROC_NULL, 0, MPI_COMM_WORLD);
          MPI_Finalize();
          return received[0];
        }
        """,
        f"-I{mpich.prefix}/include",
        mpich.prefix / "lib" / "libmpi_abi.so.1",
        f"-Wl,-rpath,{mpich.prefix}/lib",
    )
    source = f"import ctypes\nassert ctypes.CDLL({library!r}).exchange() == 7"
    report = sandbox.run(source, "--wrap=mpi", env=mpich.env)
    sizes = {row["name"][4:]: row["bytes"] for row in report["communication"]}
    assert sizes == {"Isend": 20, "Irecv": 20, "Waitall": None, "Send": 0, "Finalize": None}
