"""The host's CPUs, cores, caches and NUMA nodes, as sysfs describes them."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

SYSFS = Path("/sys")
MAX_CPUS = 65536  # eight times the most that Linux can be built for
_CPUS = "devices/system/cpu"
_NODES = "devices/system/node"


@dataclass(frozen=True)
class Cpu:
    """An online CPU. `core` and `cache` hold the online CPUs that share them, itself included."""

    id: int
    core: frozenset[int]
    cache: frozenset[int]  # the last level
    node: int


@dataclass(frozen=True)
class Topology:
    possible: frozenset[int]
    online: frozenset[int]
    cpus: dict[int, Cpu]  # the online ones, in order
    nodes: dict[int, frozenset[int]]  # each node's online CPUs; some nodes have none


def parse_cpu_list(text: str) -> frozenset[int]:
    """The numbers in a list such as `0-3,8`. Raises ValueError with a message for the user."""
    cpus: set[int] = set()
    for part in set(text.split(",")) if text.strip() else ():
        found = re.fullmatch(r"\s*([0-9]{1,9})\s*(?:-\s*([0-9]{1,9})\s*)?", part)
        if not found:
            raise ValueError(f"{part.strip()[:40]!r} is not a CPU or a range, as in 0-3,8")
        first, last = int(found[1]), int(found[2] or found[1])
        if first > last:
            raise ValueError(f"the CPU range {first}-{last} runs backwards")
        if last >= MAX_CPUS:
            raise ValueError(f"CPU {last} is past the limit of {MAX_CPUS - 1}")
        cpus.update(range(first, last + 1))
    return frozenset(cpus)


def format_cpu_list(cpus: Iterable[int]) -> str:
    runs: list[list[int]] = []
    for cpu in sorted(set(cpus)):
        if runs and runs[-1][1] == cpu - 1:
            runs[-1][1] = cpu
        else:
            runs.append([cpu, cpu])
    return ",".join(str(first) if first == last else f"{first}-{last}" for first, last in runs)


def read_attribute(path: Path) -> str:
    """A small sysfs or procfs file, stripped; empty if it is missing or unreadable."""
    try:
        return path.read_bytes().decode("utf-8", "backslashreplace").strip()
    except OSError:
        return ""


def read_facts(path: Path, separator: str = ":") -> dict[str, str]:
    """A file of lines such as `Key: value`."""
    lines = (line.partition(separator) for line in read_attribute(path).split("\n"))
    return {key.strip(): value.strip() for key, found, value in lines if found}


def read_status(pid: int | str = "self") -> dict[str, str]:
    """The status of a process or thread; empty if it has gone."""
    return read_facts(Path(f"/proc/{pid}/status"))


def read_cpu_list(path: Path) -> frozenset[int]:
    try:
        return parse_cpu_list(read_attribute(path))
    except ValueError:  # `nohz_full` can hold "(null)"
        return frozenset()


def read_topology(sysfs: Path = SYSFS) -> Topology:
    """Where sysfs is silent, a CPU is its own core, shares a cache with its node, on node 0."""
    online = _online(sysfs)
    nodes = read_nodes(sysfs)
    node_of = {cpu: node for node, cpus in nodes.items() for cpu in cpus}
    cpus: dict[int, Cpu] = {}
    cache_of: dict[int, frozenset[int]] = {}
    for cpu in sorted(online):
        node = node_of[cpu]
        if cpu not in cache_of:
            shared = _last_level_cache(cpu, sysfs) or nodes[node]
            cache = (shared & online).difference(cache_of) | {cpu}
            cache_of.update(dict.fromkeys(cache, cache))
        cpus[cpu] = Cpu(cpu, read_core(cpu, sysfs) & online, cache_of[cpu], node)
    return Topology(read_cpu_list(sysfs / _CPUS / "possible") | online, online, cpus, nodes)


def read_nodes(sysfs: Path = SYSFS) -> dict[int, frozenset[int]]:
    """Each node's online CPUs. A CPU that no node claims counts as node 0's."""
    online = _online(sysfs)
    nodes = {
        node: read_cpu_list(sysfs / _NODES / f"node{node}/cpulist") & online
        for node in numbered_in(sysfs / _NODES, "node")
    }
    if unclaimed := online.difference(*nodes.values()):
        nodes[0] = nodes.get(0, frozenset()) | unclaimed
    return dict(sorted(nodes.items()))


def read_distances(node: int, sysfs: Path = SYSFS) -> dict[int, int]:
    """The firmware's distance from `node` to each node; empty if it gives none."""
    distances = read_attribute(sysfs / _NODES / f"node{node}/distance").split()
    return dict(zip(numbered_in(sysfs / _NODES, "node"), map(int, distances), strict=False))


def read_core(cpu: int, sysfs: Path = SYSFS) -> frozenset[int]:
    """`cpu` and its SMT siblings."""
    return read_cpu_list(sysfs / _CPUS / f"cpu{cpu}/topology/thread_siblings_list") | {cpu}


def _online(sysfs: Path) -> frozenset[int]:
    return read_cpu_list(sysfs / _CPUS / "online") or frozenset(
        numbered_in(sysfs / _CPUS, "cpu") or range(os.cpu_count() or 1)
    )


def _last_level_cache(cpu: int, sysfs: Path) -> frozenset[int]:
    caches = sysfs / _CPUS / f"cpu{cpu}/cache"
    for index in reversed(numbered_in(caches, "index")):  # the kernel lists them by level
        if read_attribute(caches / f"index{index}/type") != "Instruction":
            return read_cpu_list(caches / f"index{index}/shared_cpu_list")
    return frozenset()


def numbered_in(folder: Path, prefix: str = "") -> list[int]:
    """The numbers of the entries that are named like `node0`, in order."""
    matches = (re.fullmatch(prefix + "([0-9]+)", name) for name in names_in(folder))
    return sorted(int(found[1]) for found in matches if found)


def names_in(folder: Path) -> list[str]:
    """A folder's entries; none if it is missing or unreadable."""
    try:
        return os.listdir(folder)
    except OSError:
        return []
