"""What a launcher tells each process that it starts: its rank, and which job that is a rank of."""

from __future__ import annotations

import os

from proflens.jobs import processes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

    Rank = tuple[str, int, int]  # the variable that gave it, the rank, and how many there are

# The innermost launcher first: srun may start mpiexec, and either may start torchrun.
_RANK_AND_SIZE = (
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),  # a batch script has the first, but not the second
)
# Not torchrun's count of restarts, which rises only on the node that failed.
_PROCESS_GROUP = ("TORCHELASTIC_RUN_ID", "MASTER_ADDR", "MASTER_PORT")
_SLURM_STEP = ("SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_RESTART_COUNT", "SLURM_JOB_START_TIME")


class RankIdentity:
    """One of the `count` places in a job whose parts share `key`. Unless `is_unique`, other jobs may too."""

    def __init__(self, index: int, count: int, key: str, is_unique: bool) -> None:
        self.index, self.count, self.key, self.is_unique = index, count, key, is_unique

    def encode(self) -> bytes:
        return os.fsencode(f"{self.index} {self.count} {self.is_unique:d} {self.key}")

    @classmethod
    def decode(cls, content: bytes) -> RankIdentity | None:
        try:
            index, count, is_unique, key = os.fsdecode(content).split(" ", 3)
            return cls(int(index), int(count), key, is_unique == "1")
        except ValueError:
            return None


def rank_in(environment: Mapping[str, str]) -> Rank | None:
    for variable, size_variable in _RANK_AND_SIZE:
        rank, size = environment.get(variable, ""), environment.get(size_variable, "")
        is_valid = rank.isdecimal() and size.isdecimal() and int(rank) < int(size)
        if is_valid and not (variable == "SLURM_PROCID" and _is_lone_task(environment)):
            return variable, int(rank), int(size)
    return None


def _is_lone_task(environment: Mapping[str, str]) -> bool:
    """Also in the shell of `srun --pty`, which is task 0, and gives each command a process group of its own.

    The tasks of an srun that is typed there inherit SLURM_PTY_PORT, but stay in their task's group.
    """
    is_typed = (
        "SLURM_PTY_PORT" in environment
        and environment["SLURM_PROCID"] == "0"
        and environment.get("SLURM_TASK_PID") != str(os.getpgrp())
    )
    return is_typed or environment["SLURM_STEP_NUM_TASKS"] == "1"


def launch_in(environment: Mapping[str, str]) -> str:
    """Differs from the parent's in a process that a launcher has started, even with the parent's rank."""
    rank = rank_in(environment)
    return f"{rank} {_values(environment, 'LOCAL_RANK', 'TORCHELASTIC_RUN_ID')}" if rank else ""


def identity_of_rank(environment: Mapping[str, str]) -> RankIdentity | None:
    """Where a `proflens run` that a launcher started belongs."""
    rank = rank_in(environment)
    return rank and RankIdentity(rank[1], rank[2], *_identity(environment, rank[0]))


def identity_of_node(environment: Mapping[str, str]) -> RankIdentity | None:
    """The same for a `proflens run -- torchrun`, as told by one of its ranks."""
    node, nodes = environment.get("GROUP_RANK", ""), environment.get("GROUP_WORLD_SIZE", "")
    if not (node.isdecimal() and nodes.isdecimal()):
        return None
    return RankIdentity(int(node), int(nodes), *_identity(environment, "RANK"))


def identity_in_group(rank: int, size: int, environment: Mapping[str, str]) -> RankIdentity:
    """For a program that starts its ranks itself, as Lightning does on each node."""
    return RankIdentity(rank, size, *_identity(environment, "RANK"))


def _identity(environment: Mapping[str, str], variable: str) -> tuple[str, bool]:
    """A key that all ranks share, and whether no other job can have it."""
    if key := environment.get("PROFLENS_JOB", "").strip():
        return key, True
    if variable == "RANK":
        return _values(environment, *_PROCESS_GROUP), False
    if variable == "OMPI_COMM_WORLD_RANK":
        return _values(environment, "PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid"), False
    if variable != "SLURM_PROCID" and (key := _address_of_mpiexec()):
        return key, False
    # An mpiexec may run many times in one step. PMI_JOBID says that srun itself has set PMI_RANK.
    is_step = "SLURM_STEP_ID" in environment and (variable == "SLURM_PROCID" or "PMI_JOBID" in environment)
    return _values(environment, *_SLURM_STEP), is_step


def _address_of_mpiexec() -> str:
    """MPICH puts no id into the environment, but its proxy on each host names the one mpiexec."""
    pid = os.getppid()
    while pid:
        words = processes.command_of(pid)
        if "--control-port" in words[:-1]:
            return words[words.index("--control-port") + 1]
        pid = processes.parent_of(pid)
    return ""


def _values(environment: Mapping[str, str], *names: str) -> str:
    return " ".join(environment.get(name, "") for name in names).strip()
