"""What a launcher tells each process that it starts: its rank, and which job that is a rank of."""

from __future__ import annotations

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

    Rank = tuple[str, int, int]  # the variable that gave it, the rank, and how many there are

# The innermost launcher first: srun may start mpiexec, and either may start torchrun.
_RANK_AND_SIZE = (
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),  # a batch script has the first, but not the second
)
_TORCH_JOB = ("TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT", "MASTER_ADDR", "MASTER_PORT")


def rank_in(environment: Mapping[str, str]) -> Rank | None:
    for rank_variable, size_variable in _RANK_AND_SIZE:
        rank, size = environment.get(rank_variable, ""), environment.get(size_variable, "")
        is_lone_task = rank_variable == "SLURM_PROCID" and size == "1"
        if rank.isdecimal() and size.isdecimal() and int(rank) < int(size) and not is_lone_task:
            return rank_variable, int(rank), int(size)
    return None


def seat_of_rank(environment: Mapping[str, str]) -> dict[str, Any] | None:
    """Where a `proflens run` that a launcher started belongs. See `storage.job_parts.Seat`."""
    rank = rank_in(environment)
    return rank and {"index": rank[1], "count": rank[2], **_identity(environment, rank[0])}


def seat_of_node(environment: Mapping[str, str]) -> dict[str, Any] | None:
    """The same for a `proflens run -- torchrun` that is one of several, as told by one of its ranks."""
    node, nodes = environment.get("GROUP_RANK", ""), environment.get("GROUP_WORLD_SIZE", "")
    if not (node.isdecimal() and nodes.isdecimal() and int(nodes) > 1):
        return None
    return {"index": int(node), "count": int(nodes), **_identity(environment, "RANK")}


def _identity(environment: Mapping[str, str], variable: str) -> dict[str, Any]:
    """A key that all ranks share and, where an earlier job may have had it too, the age of this one."""

    def values(*names: str) -> str:
        return " ".join(environment.get(name, "") for name in names).strip()

    if key := values("PROFLENS_JOB"):
        return {"key": key, "age": None}
    launcher = _launcher_process(variable)
    if variable == "RANK":
        # torchrun starts no rank until every node has joined, so no rank is older than any node's launcher.
        has_met = "TORCHELASTIC_RUN_ID" in environment and launcher
        return {"key": values(*_TORCH_JOB), "age": age_of(launcher) if has_met else 0.0}
    if variable == "OMPI_COMM_WORLD_RANK" and (key := values("PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid")):
        return {"key": key, "age": 0.0}
    words = _read(f"/proc/{launcher}/cmdline").split("\0")
    if "--control-port" in words[:-1]:  # MPICH's proxy on each host names the one mpiexec
        return {"key": words[words.index("--control-port") + 1], "age": 0.0}
    if "SLURM_STEP_ID" in environment:
        return {"key": values("SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_RESTART_COUNT"), "age": None}
    return {"key": variable, "age": 0.0}


def _launcher_process(variable: str) -> int:
    """The nearest ancestor that was not itself started as this rank, or 0."""
    pid, inherited = os.getppid(), f"{variable}={os.environ.get(variable)}"
    while pid and inherited in _read(f"/proc/{pid}/environ").split("\0"):
        pid = int(process_status(pid)[1] or 0)
    return pid


def age_of(pid: int) -> float:
    started, uptime = process_status(pid)[19], _read("/proc/uptime").partition(" ")[0]
    return max(float(uptime) - int(started) / os.sysconf("SC_CLK_TCK"), 0) if started and uptime else 0.0


def process_status(pid: int) -> list[str]:
    """The fields of /proc/PID/stat from the state on; empty ones if there is no such process."""
    return _read(f"/proc/{pid}/stat").rpartition(")")[2].split() or [""] * 20


def _read(path: str) -> str:
    try:
        with open(path, "rb") as file:
            return os.fsdecode(file.read())
    except OSError:
        return ""
