"""Host time that costs nothing, because the GPU was computing meanwhile."""

from proflens.model.tables import Tables


def exposed_input_share(tables: Tables) -> float:
    """Of the host's wait for input, the part that left the GPU idle. All of it, where nothing is known."""
    waited = sum(row.waited_ns for row in tables.gpu_input_waits)
    return sum(row.idle_ns for row in tables.gpu_input_waits) / waited if waited else 1.0
