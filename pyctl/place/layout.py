"""The host's nodes, each with its cores, GPUs and NICs."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from scx_policies import pci
from scx_policies.gpus import ROOT, Gpu, list_gpus, order_is_known, visible_gpus
from scx_policies.topology import Cpu, names_in, read_attribute, read_topology

_VENDORS = {pci.NVIDIA: "NVIDIA", pci.AMD: "AMD"}


@dataclass(frozen=True)
class GpuEntry:
    address: str
    index: int | None  # as in cuda:N; None if this job cannot see it, or the order is unknown
    name: str
    uuid: str | None


@dataclass(frozen=True)
class NicEntry:
    address: str
    interfaces: list[str]


@dataclass(frozen=True)
class Node:
    id: int | None  # None holds the devices that the firmware puts on no node
    memory_bytes: int | None = None
    caches: list[list[list[int]]] = field(default_factory=list)  # each one's cores' CPUs
    gpus: list[GpuEntry] = field(default_factory=list)
    nics: list[NicEntry] = field(default_factory=list)
    displays: list[str] = field(default_factory=list)  # display adapters that are not GPUs


def read_layout(environ: Mapping[str, str], root: Path = ROOT) -> list[Node]:
    sysfs = root / "sys"
    topology = read_topology(sysfs)
    nodes: dict[int | None, Node] = {
        node: Node(node, _memory(node, sysfs), _caches(topology.cpus[cpu] for cpu in sorted(cpus)))
        for node, cpus in topology.nodes.items()
    }

    def node_of(device: pci.PciDevice) -> Node:
        if len(topology.nodes) == 1:
            return next(iter(nodes.values()))
        return nodes.setdefault(device.node, Node(device.node))

    for device, entry in _gpus(environ, root):
        node_of(device).gpus.append(entry)
    for device in pci.read_devices(pci.NETWORK, pci.DISPLAY, sysfs=sysfs):
        if device.base_class == pci.NETWORK:
            node_of(device).nics.append(NicEntry(device.address, _interfaces(device, sysfs)))
        elif not device.is_gpu:
            node_of(device).displays.append(device.address)
    return list(nodes.values())


def _gpus(environ: Mapping[str, str], root: Path) -> Iterable[tuple[pci.PciDevice, GpuEntry]]:
    usable = list_gpus(root)
    numbered = visible_gpus(usable, environ) if order_is_known(usable, environ) else []
    on_bus = map(Gpu, pci.read_gpu_devices(root / "sys"))
    # The partitions of one GPU share its address, and the first speaks for them.
    by_address = {gpu.device.address: gpu for gpu in [*on_bus, *reversed(usable)]}
    for _, gpu in sorted(by_address.items()):
        device = gpu.device
        index = next((n for n, other in enumerate(numbered) if other.device == device), None)
        name = gpu.name or f"{_VENDORS[device.vendor]} device {device.model:04x}"
        yield device, GpuEntry(device.address, index, name, next(iter(gpu.uuids), None))


def _caches(cpus: Iterable[Cpu]) -> list[list[list[int]]]:
    caches = defaultdict(list)
    for cpu in cpus:
        if cpu.id == min(cpu.core):
            caches[cpu.cache].append(sorted(cpu.core))
    return list(caches.values())


def _memory(node: int, sysfs: Path) -> int | None:
    meminfo = read_attribute(sysfs / f"devices/system/node/node{node}/meminfo")
    found = re.search(r"MemTotal: *([0-9]+) kB", meminfo)
    return int(found[1]) * 1024 if found else None


def _interfaces(device: pci.PciDevice, sysfs: Path) -> list[str]:
    folder = sysfs / pci.DEVICES / device.address
    holders = [folder / "infiniband", folder / "net", *folder.glob("virtio*/net")]
    return [name for holder in holders for name in sorted(names_in(holder))]
