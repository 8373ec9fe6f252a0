"""What torchrun, mpirun and srun tell a process about its place on the host."""

import contextlib
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from scx_policies.errors import UsageError
from scx_policies.topology import read_status

# Inner launchers come first: under `srun torchrun`, every rank has the same SLURM_LOCALID.
_RANK_AND_SIZE = {
    "LOCAL_RANK": "LOCAL_WORLD_SIZE",
    "OMPI_COMM_WORLD_LOCAL_RANK": "OMPI_COMM_WORLD_LOCAL_SIZE",
    "MPI_LOCALRANKID": "MPI_LOCALNRANKS",
    "SLURM_LOCALID": "SLURM_STEP_TASKS_PER_NODE",
}
_PROGRAMS = {"torchrun", "mpirun", "mpiexec", "srun", "composer", "deepspeed", "accelerate"}
_MODULES = {"torch.distributed.run", "torch.distributed.launch"}
_MOST_RANKS = 65536


@dataclass(frozen=True)
class LocalRank:
    index: int = 0
    size: int | None = None  # ranks on this host, if the launcher says

    @property
    def speaks_for_job(self) -> bool:
        """Whether to print what every rank would print."""
        return self.index == 0 or self.size is None


def local_rank(environ: Mapping[str, str]) -> LocalRank:
    for rank_variable, size_variable in _RANK_AND_SIZE.items():
        text = environ.get(rank_variable, "").strip()
        if text in ("", "-1"):  # Hugging Face's way to say "not distributed"
            continue
        if (index := _count(text)) is None:
            raise UsageError(
                f"{rank_variable} is {text[:40]!r}, which is not a rank",
                "Set it to a number from 0, or unset it.",
            )
        size = _size(environ.get(size_variable, ""), _count(environ.get("SLURM_NODEID", "")) or 0)
        return LocalRank(index, size if size and size > index else None)
    return LocalRank()


def launcher_in(command: Sequence[str]) -> str | None:
    """The launcher that `command` starts, if it is one."""
    if command and (program := os.path.basename(command[0])) in _PROGRAMS:
        return program
    return next((word for word in command[1:4] if word in _MODULES), None)


def cpus_before_binding(environ: Mapping[str, str], own: frozenset[int]) -> frozenset[int]:
    """The CPUs that srun or mpirun dealt out among its ranks, with no regard to their GPUs.

    Any other narrowing, such as taskset's, was meant, so then the answer is `own`.
    """
    masks = [
        frozenset(cpu for cpu, bit in enumerate(reversed(f"{int(mask, 16):b}")) if bit == "1")
        for mask in re.findall("0x[0-9A-Fa-f]+", environ.get("SLURM_CPU_BIND_LIST", ""))
    ]
    if own in masks:
        return own.union(*masks)
    asked_for = any(name.startswith("OMPI_MCA_hwloc_base_") for name in environ)
    if "OMPI_MCA_orte_bound_at_launch" in environ and not asked_for:
        with contextlib.suppress(OSError, KeyError):
            return _cpus_of_mpirun(own)
    return own


def _cpus_of_mpirun(own: frozenset[int]) -> frozenset[int]:
    pid = os.getppid()
    while b"OMPI_COMM_WORLD_LOCAL_RANK=" in Path(f"/proc/{pid}/environ").read_bytes():  # a wrapper
        pid = int(read_status(pid)["PPid"])
    return own | os.sched_getaffinity(pid)


def _size(text: str, host: int) -> int | None:
    """A plain number, or this host's entry in a Slurm list such as `4(x2),3`."""
    if (size := _count(text)) is not None:
        return size
    for tasks, hosts in re.findall(r"([0-9]+)(?:\(x([0-9]{1,9})\))?", text):
        host -= int(hosts or 1)
        if host < 0:
            return _count(tasks)
    return None


def _count(text: str) -> int | None:
    return int(text) if re.fullmatch("[0-9]{1,9}", text) and int(text) <= _MOST_RANKS else None
