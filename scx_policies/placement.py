"""Decide which CPUs and which memory a rank should use. Nothing here changes anything."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from scx_policies import pci
from scx_policies.errors import UsageError
from scx_policies.gpus import ROOT, Gpu, find_by_uuid, list_gpus, order_is_known, visible_gpus
from scx_policies.launchers import LocalRank, local_rank
from scx_policies.topology import format_cpu_list, read_core, read_distances, read_nodes


@dataclass(frozen=True)
class Placement:
    """With no `cpus` the rank stays unbound, and `note` says why."""

    gpu: str | None = None  # its PCI address
    node: int | None = None
    cpus: tuple[int, ...] = ()
    memory_node: int | None = None
    note: str = ""


@dataclass(frozen=True)
class Allowance:
    """What the job's cpuset and its inherited affinity leave to it."""

    cpus: frozenset[int]
    memory_nodes: frozenset[int]


class UnknownGpu(Exception):
    """The job has no GPU, or we cannot tell which. The message says why."""


def plan(
    gpu: str | None,
    environ: Mapping[str, str],
    allowed: Allowance,
    split: bool = False,
    root: Path = ROOT,
) -> Placement:
    sysfs = root / "sys"
    rank = local_rank(environ)
    try:
        devices = devices_by_rank(gpu, environ, root)
    except UnknownGpu as reason:
        return Placement(note=str(reason))
    device = devices[rank.index % len(devices)]
    address, node = device.address, device.node
    nodes = read_nodes(sysfs)
    if len(nodes) == 1:
        return Placement(address, node, note="this host has one NUMA node")
    if node is None or node not in nodes:
        whose = address if any(other.node in nodes for other in devices) else "the GPU"
        return Placement(address, note=f"the firmware does not say which node {whose} is on")

    near = cpus_near(node, sysfs)
    if not (cpus := near & allowed.cpus):
        note = (
            f"{address} is beside CPUs {format_cpu_list(near)}, but this job may use only "
            f"{format_cpu_list(allowed.cpus)} (widen its cpuset, or stop the launcher from "
            "binding: mpirun --bind-to none, srun --cpu-bind=none)"
        )
        return Placement(address, node, note=note)
    if split:
        cpus = _share(cpus, *_place_among_neighbours(rank, devices, sysfs), sysfs)
    memory_node = min(nearest(node, allowed.memory_nodes, sysfs), default=node)
    return Placement(address, node, tuple(sorted(cpus)), memory_node)


def devices_by_rank(
    wanted: str | None,
    environ: Mapping[str, str],
    root: Path = ROOT,
    gpus: list[Gpu] | None = None,
) -> list[pci.PciDevice]:
    """The job's devices. Local rank N has number N, counting round if there are too few."""
    entries = [] if wanted is None else [entry.strip() for entry in wanted.split(",")]
    if gpus is None:
        # Starting NVML is slow, and addresses need none of it.
        gpus = [] if entries and all(map(pci.parse_address, entries)) else list_gpus(root)
    visible = visible_gpus(gpus, environ)
    if entries:
        devices = [_find(entry, gpus, visible, root / "sys") for entry in entries]
        if 1 < len(devices) <= (index := local_rank(environ).index):
            raise UsageError(
                f"{len(devices)} GPUs are listed, so there is none for local rank {index}",
                "List one GPU for each rank on this host. A GPU may be listed twice.",
            )
    elif not (devices := [gpu.device for gpu in visible]):
        hidden = "CUDA_VISIBLE_DEVICES or its ROCm equivalent selects no GPU that we can find"
        raise UnknownGpu(hidden if gpus else "no GPU was found")
    by_number = not entries or any(_index(entry) is not None for entry in entries)
    if by_number and not order_is_known(gpus, environ) and len({g.device.node for g in gpus}) > 1:
        raise UnknownGpu(
            "the GPUs are of several models, so CUDA's numbering is unknown "
            "(set CUDA_DEVICE_ORDER=PCI_BUS_ID)"
        )
    return devices


def cpus_near(node: int, sysfs: Path) -> frozenset[int]:
    """The node's CPUs or, if it has none, those of the nearest nodes that do."""
    with_cpus = {number: cpus for number, cpus in read_nodes(sysfs).items() if cpus}
    return frozenset(cpu for near in nearest(node, with_cpus, sysfs) for cpu in with_cpus[near])


def nearest(node: int, candidates: Collection[int], sysfs: Path) -> list[int]:
    if node in candidates:
        return [node]
    distances = read_distances(node, sysfs)
    least = min((distances.get(other, 0) for other in candidates), default=0)
    return [other for other in sorted(candidates) if distances.get(other, 0) == least]


def _index(entry: str) -> int | None:
    found = re.fullmatch("(?:cuda:)?([0-9]{1,9})", entry)
    return int(found[1]) if found else None


def _find(entry: str, gpus: list[Gpu], visible: list[Gpu], sysfs: Path) -> pci.PciDevice:
    fix = "Run `scxctl topo` to see each GPU's number, UUID and address."
    if address := pci.parse_address(entry):
        if device := pci.read_device(address, sysfs):
            return device
        raise UsageError(f"there is no PCI device at {address}", fix)
    if (index := _index(entry)) is not None:
        if index < len(visible):
            return visible[index].device
        if len(visible) < len(gpus):
            fix = "Numbers count within CUDA_VISIBLE_DEVICES, as in cuda:0. " + fix
        raise UsageError(f"there is no GPU {index}: this job sees {len(visible) or 'none'}", fix)
    if entry.upper().startswith(("GPU-", "MIG-")):
        if gpu := find_by_uuid(gpus, entry):
            return gpu.device
        raise UsageError(f"no single GPU has a UUID that starts with {entry[:80]}", fix)
    raise UsageError(f"{entry[:80]!r} is not a GPU's number, UUID or PCI address", fix)


def _place_among_neighbours(
    rank: LocalRank, devices: list[pci.PciDevice], sysfs: Path
) -> tuple[int, int]:
    """This rank's position among the ranks that are beside the same CPUs, and their number."""
    size = rank.size or max(len(devices), rank.index + 1)
    owners = [devices[index % len(devices)] for index in range(size)]
    position = rank.index
    if len(devices) == 1 < size:
        # A launcher that shows each rank only its own GPU, with a rank for each of the host's.
        on_host = pci.read_gpu_devices(sysfs)
        if devices[0] in on_host and len(on_host) == size:
            owners, position = on_host, on_host.index(devices[0])
    near = {node: cpus_near(node, sysfs) for node in {d.node for d in owners} if node is not None}
    cpus = [None if owner.node is None else near[owner.node] for owner in owners]
    return cpus[:position].count(cpus[position]), cpus.count(cpus[position])


def _share(cpus: frozenset[int], position: int, sharers: int, sysfs: Path) -> frozenset[int]:
    """An even run of whole cores; of single CPUs if there are fewer cores than ranks."""
    units = sorted({read_core(cpu, sysfs) & cpus for cpu in cpus}, key=min)
    if len(units) < sharers:
        units = [frozenset({cpu}) for core in units for cpu in sorted(core)]
    first, end = (len(units) * edge // sharers for edge in (position, position + 1))
    return frozenset(cpu for unit in units[first : max(end, first + 1)] for cpu in unit)
