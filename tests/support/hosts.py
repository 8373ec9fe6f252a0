"""Folders of sys, proc and dev that are shaped like real GPU hosts."""

from dataclasses import dataclass, field
from pathlib import Path

from scx_policies.placement import Allowance
from scx_policies.topology import format_cpu_list

NVIDIA, AMD, ASPEED, MELLANOX = 0x10DE, 0x1002, 0x1A03, 0x15B3
A100, H100, MI300X = 0x20B0, 0x2330, 0x74A1


def uuid_of(index):
    return f"GPU-{0xA0 + index:02x}5e1f00-1111-2222-3333-444455556666"


@dataclass
class Host:
    root: Path
    nodes: dict = field(default_factory=dict)
    gpus: list = field(default_factory=list)

    @property
    def sysfs(self):
        return self.root / "sys"

    @property
    def everything(self):
        return Allowance(frozenset().union(*self.nodes.values()), frozenset(self.nodes))

    def write(self, path, text=""):
        file = self.root / path.lstrip("/")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(text if isinstance(text, bytes) else f"{text}\n".encode())
        return file

    def add_cpus(self, nodes, cores, smt=1):
        """Numbered as Linux does on servers: every core's first thread, then the siblings."""
        for node in range(nodes):
            firsts = range(node * cores, (node + 1) * cores)
            siblings = [range(first, nodes * cores * smt, nodes * cores) for first in firsts]
            for core in siblings if smt > 1 else ():
                for cpu in core:
                    path = f"sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list"
                    self.write(path, format_cpu_list(core))
            self.add_node(node, frozenset().union(*siblings))
        self.write("sys/devices/system/cpu/online", f"0-{nodes * cores * smt - 1}")
        return self

    def add_node(self, node, cpus=frozenset(), distances=""):
        self.nodes[node] = cpus
        folder = f"sys/devices/system/node/node{node}"
        self.write(f"{folder}/cpulist", format_cpu_list(cpus))
        self.write(f"{folder}/distance", distances)
        self.write(f"{folder}/meminfo", f"Node {node} MemTotal:       {256 << 20} kB")

    def add_device(self, address, pci_class, vendor, model, node):
        facts = {"class": f"{pci_class:#08x}", "vendor": hex(vendor), "device": hex(model)}
        for name, value in {**facts, "numa_node": node}.items():
            self.write(f"sys/bus/pci/devices/{address}/{name}", value)

    def add_nic(self, address, node, name):
        self.add_device(address, 0x020700, MELLANOX, 0x101C, node)
        self.write(f"sys/bus/pci/devices/{address}/infiniband/{name}/ports")

    def add_nvidia(self, address, node, model=A100):
        index = len(self.gpus)
        self.gpus.append(address)
        self.add_device(address, 0x030200, NVIDIA, model, node)
        facts = f"Model: \t\t NVIDIA A100\nGPU UUID: \t {uuid_of(index)}\nDevice Minor: \t {index}"
        self.write(f"proc/driver/nvidia/gpus/{address}/information", facts)
        self.write(f"dev/nvidia{index}")

    def add_amd(self, bus, node):
        index = len(self.gpus)
        self.gpus.append(f"0000:{bus:02x}:00.0")
        self.add_device(self.gpus[-1], 0x120000, AMD, MI300X, node)
        facts = f"simd_count 1216\nlocation_id {bus << 8}\ndomain 0\nunique_id {0xABC0 + index}"
        path = f"sys/class/kfd/kfd/topology/nodes/{index + 2}/properties"
        self.write(path, f"{facts}\ndrm_render_minor {128 + index}")


def four_node_cloud_host(root):
    """Like Azure's NDv4: a PCI domain for each device, and GPUs out of node order."""
    host = Host(root).add_cpus(nodes=4, cores=24)
    placed = zip((1, 2, 3, 4, 11, 12, 13, 14), (1, 1, 0, 0, 3, 3, 2, 2), strict=True)
    for index, (domain, node) in enumerate(placed):
        host.add_nvidia(f"{domain:04x}:00:00.0", node)
        host.add_nic(f"{0x101 + index:04x}:00:00.0", node, f"mlx5_{index}")
    return host


def two_socket_server(root, nodes=(0, 0, 0, 0, 1, 1, 1, 1)):
    """Like an HGX board: SMT, NVSwitches, and a management display ahead of the GPUs."""
    host = Host(root).add_cpus(nodes=2, cores=8, smt=2)
    host.add_device("0000:03:00.0", 0x030000, ASPEED, 0x2000, 0)
    host.add_device("0000:07:00.0", 0x068000, NVIDIA, 0x22A3, 0)
    for bus, node in zip((0x1B, 0x43, 0x52, 0x61, 0x9D, 0xC3, 0xD1, 0xDF), nodes, strict=True):
        host.add_nvidia(f"0000:{bus:02x}:00.0", node, H100)
    return host


def amd_server(root):
    """The driver's order is not the bus's, and the management display is an old ATI chip."""
    host = Host(root).add_cpus(nodes=2, cores=8)
    host.add_device("0000:01:00.0", 0x030000, AMD, 0x515E, 0)
    for node in (0, 1):
        host.write(f"sys/class/kfd/kfd/topology/nodes/{node}/properties", "simd_count 0")
    for bus in (0x85, 0xA6, 0xC6, 0xE5, 0x05, 0x26, 0x46, 0x65):
        host.add_amd(bus, node=bus >> 7)
    return host


def topology_file(devices):
    """An NCCL topology file for (address, PCI class, node) triples, behind made-up bridges."""
    lines = ['<system version="1">']
    for node in sorted({node for _, _, node in devices}):
        lines.append(f'  <cpu numaid="{node}">')
        lines.append(f'    <pci busid="ffff:ff:{node + 1:02x}.0" class="0x060400">')
        for address, pci_class, _ in (device for device in devices if device[2] == node):
            lines.append(f'      <pci busid="{address}" class="{pci_class:#08x}"/>')
        lines += ["    </pci>", "  </cpu>"]
    return "\n".join([*lines, "</system>", ""]).encode()
