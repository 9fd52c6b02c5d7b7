"""The components under which timemory shows wrapped calls."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from proflens.model.rows import Call
    from proflens.model.tables import Tables

SIZE_COMPONENTS = {
    "mpi_comm_data": "bytes in MPI calls",
    "nccl_comm_data": "bytes in NCCL calls",
    "malloc_gotcha": "bytes requested from the allocator",
}


def with_components(tables: Tables) -> Tables:
    """Gives the wrapped calls their time as `wall_clock`, and their bytes as one of the above."""
    import dataclasses

    return dataclasses.replace(tables, calls=tuple(map(_as_components, tables.calls)))


def _as_components(call: Call) -> Call:
    from msgspec import structs

    if call.kind != "native":
        return call
    if call.name.startswith("MPI_"):
        found = {"wall_clock": call.laps, "mpi_comm_data": call.metrics.get("bytes")}
    elif call.name == "omp parallel":
        found = {"wall_clock": call.laps}
    elif "bytes" not in call.metrics:  # a built-in function of Python's, with components of its own
        return call
    elif call.name.startswith("nccl") and ":" not in call.name:
        found = {"nccl_comm_data": call.metrics["bytes"]}
    else:  # a name such as gloo:all_reduce is a collective of torch's, which timemory does not list
        found = {"malloc_gotcha": None if call.name.count(":") == 1 else call.metrics["bytes"]}
    return structs.replace(call, metrics={name: spread for name, spread in found.items() if spread})
