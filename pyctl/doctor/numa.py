"""Which GPU does a rank drive, and are its threads and its memory beside it?"""

import re
from collections import Counter
from pathlib import Path

from pyctl.doctor.activity import allowed_cpus
from pyctl.doctor.check import Check, Level
from pyctl.jobs import Rank
from pyctl.place.view import View
from pyctl.processes import status_of, threads_of
from scx_policies import pci
from scx_policies.binding import GPU_VARIABLE
from scx_policies.errors import UsageError
from scx_policies.gpus import Gpu, list_gpus, visible_gpus
from scx_policies.launchers import local_rank
from scx_policies.placement import UnknownGpu, cpus_near, devices_by_rank, nearest
from scx_policies.text import counted
from scx_policies.topology import (
    SYSFS,
    format_cpu_list,
    read_attribute,
    read_cpu_list,
    read_nodes,
)

CPUS, MEMORY, GPUS = "job-numa-cpus", "job-numa-memory", "job-gpus"
_BIND = "Start each rank with `scxctl run`, or call scx_policies.bind_to_gpu() first thing."
_AWAY_SHARE = 0.25
_IDLE_SWITCHES = 20  # starting a thread takes a few


def check_one_gpu(rank: Rank) -> Check:
    if len(driven := driven_gpus(rank)) > 1:
        names = ", ".join(f"cuda:{index}" for index in driven)
        message = f"one Python process drives {len(driven)} GPUs ({names}), and they share its GIL"
        fix = "Run a process for each GPU: DistributedDataParallel in place of nn.DataParallel."
        return Check(GPUS, "warn", message, fix)
    if driven:
        return Check(GPUS, "ok", f"the process drives one GPU, cuda:{driven[0]}")
    message = "cannot tell which GPUs the process drives: it has run no backward pass on one"
    return Check(GPUS, "unknown", message, "If it trains on GPUs, check again after a few steps.")


def driven_gpus(rank: Rank) -> list[int]:
    """PyTorch starts an autograd thread for every visible GPU, so count only those that work."""
    driven = set()
    for thread in rank.autograd:
        status = status_of(thread.tid)
        switches = sum(int(count) for key, count in status.items() if key.endswith("ctxt_switches"))
        number = re.fullmatch("pt_autograd_([0-9]+)", thread.comm)
        if number and (switches > _IDLE_SWITCHES or thread.state == "R"):
            driven.add(int(number[1]))
    return sorted(driven)


def check_numa(rank: Rank, view: View, gpu: str | None, sysfs: Path = SYSFS) -> list[Check]:
    def both(level: Level, message: str, fix: str = "") -> list[Check]:
        return [Check(CPUS, level, message, fix), Check(MEMORY, level, message, fix)]

    nodes = read_nodes(sysfs)
    try:
        device = find_device(rank, view, gpu)
    except (UnknownGpu, UsageError) as error:
        if gpu is not None and isinstance(error, UsageError):
            raise
        reason = str(error).partition("\n")[0]
        return both("unknown", f"cannot tell the job's GPU: {reason}", "Name it with --gpu.")
    if len(nodes) == 1:
        return both("ok", "this host has one NUMA node")
    if device.node is None or device.node not in nodes:
        message = f"the firmware does not say which node {device.address} is on"
        return both("unknown", message, "Enable NUMA in the firmware's settings, or update it.")
    home = f"node {device.node}, where {device.address} is"
    return [
        _check_cpus(rank, cpus_near(device.node, sysfs), home),
        _check_memory(rank, device.node, home, sysfs),
    ]


def find_device(rank: Rank, view: View, gpu: str | None) -> pci.PciDevice:
    wanted = gpu if gpu is not None else view.environ.get(GPU_VARIABLE)
    if wanted is None and len(driven := driven_gpus(rank)) == 1:
        wanted = str(driven[0])
    gpus = _as_numbered_by_job(list_gpus(view.root), view)
    devices = devices_by_rank(wanted, view.environ, view.root, gpus)
    return devices[local_rank(view.environ).index % len(devices)]


def _as_numbered_by_job(gpus: list[Gpu], view: View) -> list[Gpu]:
    """Slurm withholds GPUs from the job but not from us. Its open files show which are left."""
    files = view.open_files()
    opened = [gpu for gpu in gpus if gpu.device_file in files]
    visible = visible_gpus(gpus, view.environ)
    withheld = any(gpu not in opened for gpu in visible)
    return opened if withheld and len(opened) == len(visible) else gpus


def _check_cpus(rank: Rank, near: frozenset[int], home: str) -> Check:
    threads = rank.threads + [thread for pid in rank.workers for thread in threads_of(pid)]
    away = [cpus - near for thread in threads if (cpus := allowed_cpus(thread.tid)) - near]
    if not away:
        return Check(CPUS, "ok", f"every thread stays on {home}")
    share = f"{len(away)} of {counted(len(threads), 'thread')}"
    cpus_away = format_cpu_list(frozenset[int]().union(*away))
    return Check(CPUS, "warn", f"{share} may run on CPUs {cpus_away}, away from {home}", _BIND)


def _check_memory(rank: Rank, node: int, home: str, sysfs: Path) -> Check:
    if not (held := _private_kilobytes(rank.pid)):
        fix = "Run this as the job's user, or as root."
        return Check(MEMORY, "unknown", "cannot see where the job's memory is", fix)
    near = nearest(node, read_cpu_list(sysfs / "devices/system/node/has_memory"), sysfs) or [node]
    away = 1 - sum(held[number] for number in near) / held.total()
    size = f"of {held.total() / 1024:.0f} MiB"
    if away < _AWAY_SHARE:
        return Check(MEMORY, "ok", f"{1 - away:.0%} {size} is on {home}")
    fix = f"{_BIND} If it is bound, the node was full: see `numastat -m`."
    return Check(MEMORY, "warn", f"{away:.0%} {size} is away from {home}", fix)


def _private_kilobytes(pid: int) -> Counter[int]:
    """By node. A library's pages do not count: they lie where the first reader put them."""
    held: Counter[int] = Counter()
    for line in read_attribute(Path(f"/proc/{pid}/numa_maps")).split("\n"):
        facts = dict(re.findall(r" (\w+)=(\S+)", line))
        if facts.get("file", "/dev/zero").startswith(("/dev/zero", "/anon_hugepage")):
            for node, pages in re.findall(" N([0-9]+)=([0-9]+)", line):
                held[int(node)] += int(pages) * int(facts.get("kernelpagesize_kB", 4))
    return held
