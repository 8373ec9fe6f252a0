"""Bind this process to its GPU's NUMA node."""

import contextlib
import ctypes
import dataclasses
import errno
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from scx_policies.errors import ScxError
from scx_policies.launchers import LocalRank, cpus_before_binding, local_rank
from scx_policies.placement import Allowance, Placement, plan
from scx_policies.topology import numbered_in, parse_cpu_list, read_status

GPU_VARIABLE = "SCXCTL_GPU"  # tells `scxctl doctor --pid` which GPU was asked for
_SET_MEMPOLICY = {"x86_64": 238, "aarch64": 237, "riscv64": 237, "ppc64le": 261}
_MPOL_PREFERRED, _MPOL_BIND = 1, 2
_MOST_SWEEPS = 8

# So that a second call chooses from what the job was given, not from what the first one left.
_given_before: dict[frozenset[int], Allowance] = {}
_said: set[str] = set()


def bind_to_gpu(
    gpu: int | str | Sequence[int | str] | None = None,
    *,
    split: bool = False,
    strict_memory: bool = False,
) -> Placement:
    """Bind every thread's CPUs, and this thread's future memory, to the node of the rank's GPU.

    `gpu` is a CUDA device number, a UUID or a PCI address, or a list with one for each local
    rank; by default the launcher's local rank decides. Threads that the caller starts later
    inherit the memory policy, and pages already touched stay where they are, so call it early.
    With nothing to bind to, it says so once on standard error and changes nothing.
    """
    if sys.platform != "linux":
        return Placement(note="this system has no NUMA binding")
    if isinstance(gpu, Sequence) and not isinstance(gpu, str):
        gpu = ",".join(map(str, gpu))
    allowed = read_allowance()
    allowed = _given_before.get(allowed.cpus, allowed)
    placement = plan(None if gpu is None else str(gpu), os.environ, allowed, split)
    placement = apply(placement, strict_memory)
    _given_before[frozenset(placement.cpus)] = allowed
    if gpu is not None:
        os.environ[GPU_VARIABLE] = str(gpu)
    os.environ.setdefault("NCCL_SET_THREAD_NAME", "1")
    if (line := remark(placement, local_rank(os.environ))) and line not in _said:
        _said.add(line)
        print(f"scx_policies: {line}", file=sys.stderr)
    return placement


def read_allowance() -> Allowance:
    cpus = own = frozenset(os.sched_getaffinity(0))
    if (wider := cpus_before_binding(os.environ, own)) != own:
        os.sched_setaffinity(0, wider)  # the kernel cuts this down to the cpuset
        cpus = frozenset(os.sched_getaffinity(0))
        os.sched_setaffinity(0, own)
    return Allowance(cpus, parse_cpu_list(read_status().get("Mems_allowed_list", "")))


def apply(placement: Placement, strict_memory: bool) -> Placement:
    """Carry out a plan, and return what came of it."""
    if placement.memory_node is None:
        return placement
    try:
        _set_memory_policy(_MPOL_BIND if strict_memory else _MPOL_PREFERRED, placement.memory_node)
    except OSError as error:
        cause = f"cannot set the memory policy: {error.strerror}"
        fix = "A container needs CAP_SYS_NICE for that."
        if strict_memory:
            raise ScxError(cause, fix) from None
        placement = dataclasses.replace(placement, memory_node=None, note=f"{cause}. {fix}")
    os.sched_setaffinity(0, placement.cpus)
    for _ in range(_MOST_SWEEPS):  # a thread may start another before it is moved
        if not _move_threads(frozenset(placement.cpus)):
            break
    return placement


def _move_threads(cpus: frozenset[int]) -> bool:
    """Whether any thread's affinity changed."""
    moved = False
    for thread in numbered_in(Path("/proc/self/task")):
        with contextlib.suppress(OSError):  # it has ended, or is io_uring's and cannot move
            if os.sched_getaffinity(thread) != cpus:
                os.sched_setaffinity(thread, cpus)
                moved = True
    return moved


def remark(placement: Placement, rank: LocalRank) -> str:
    """What this rank should tell the user. Only one rank reports what holds for them all."""
    about_own_gpu = placement.gpu is not None and placement.gpu in placement.note
    if not placement.note or not (rank.speaks_for_job or about_own_gpu):
        return ""
    return f"{'binding CPUs only' if placement.cpus else 'running unbound'}: {placement.note}"


def _set_memory_policy(mode: int, node: int) -> None:
    if (call := _SET_MEMPOLICY.get(os.uname().machine)) is None:
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))
    mask = (ctypes.c_uint64 * (node // 64 + 1))()
    mask[node // 64] = 1 << node % 64
    bits = ctypes.c_ulong(64 * len(mask) + 1)  # the kernel reads one bit fewer than it is told
    if ctypes.CDLL(None, use_errno=True).syscall(ctypes.c_long(call), mode, mask, bits):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
