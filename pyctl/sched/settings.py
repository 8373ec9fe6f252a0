"""Encode a policy's class settings and the host's topology for the engine (bpf/intf.h)."""

from bisect import bisect_left
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from pyctl.bpf import Btf
from scx_policies.errors import UsageError
from scx_policies.policy import Class, Policy
from scx_policies.topology import Topology, format_cpu_list


class Surroundings(NamedTuple):
    nearest: list[int]
    in_core: int
    in_cache: int
    in_node: int


def check_cpus(policy: Policy, online: frozenset[int]) -> list[str]:
    """Refuse a CPU set that holds nothing on this host; warn of one that holds only a part."""
    warnings = []
    for class_ in policy.classes:
        for key, cpus in (("cpus", class_.cpus), ("priority_cpus", class_.priority_cpus)):
            if not cpus or cpus <= online:
                continue
            absent = format_cpu_list(cpus - online)
            problem = f"class {class_.name}: {key} names CPUs that are not online here: {absent}"
            if not cpus & online:
                raise UsageError(problem, f"Choose among {format_cpu_list(online)}.")
            warnings.append(problem)
    return warnings


def encode(policy: Policy, btf: Btf, online_cpus: int) -> Any:
    """A `struct engine_settings`."""
    bank = btf.struct("engine_settings")()
    bank.nr_classes = len(policy.classes)
    bank.weights_first = policy.rank_by == "weight"
    per_percent = btf.constants["WHOLE"] / 100
    for class_, slot in zip(policy.classes, bank.classes, strict=False):
        slot.slice_ns = class_.slice_us * 1000
        slot.flags = _flags(class_, btf.constants)
        slot.share = max(1, round(class_.min_share * per_percent))
        if class_.max_share is not None:
            slot.ceiling = max(1, round(class_.max_share * per_percent * online_cpus))
        _fill(slot.cpus.words, class_.cpus or ())
        _fill(slot.first_call.words, class_.priority_cpus or ())
    return bank


def surroundings(
    cpu: int, topology: Topology, distances: Mapping[int, Mapping[int, int]]
) -> Surroundings:
    """All CPUs, nearest first. `distances` is by node; offline CPUs come last."""
    every = range(max(topology.possible) + 1)
    rings: list[Iterable[int]] = [{cpu}, {cpu}, every]  # sysfs does not place an offline CPU
    if place := topology.cpus.get(cpu):
        rings = [place.core, place.cache, topology.nodes[place.node]]
        far = distances.get(place.node, {})
        for distance in sorted(set(far.values())):
            nodes = [node for node in topology.nodes if far.get(node) == distance]
            rings.append([other for node in nodes for other in topology.nodes[node]])
    nearest: list[int] = []
    counts = []
    for ring in (*rings, topology.online, every):
        new = sorted(set(ring).difference(nearest))
        split = bisect_left(new, cpu)
        nearest += new[split:] + new[:split]
        counts.append(len(nearest))
    return Surroundings(nearest, *counts[:3])


def _flags(class_: Class, constants: Mapping[str, int]) -> int:
    wanted = {
        "CLASS_PREEMPTS": class_.preempt,
        "CLASS_CONFINED": class_.cpus,
        "CLASS_HAS_FIRST_CALL": class_.priority_cpus,
        "CLASS_RESERVES_CORES": class_.reserve_cores,
        "CLASS_AVOIDS_RESERVED": class_.avoid_reserved,
    }
    return sum(constants[name] for name, given in wanted.items() if given)


def _fill(words: Any, cpus: Iterable[int]) -> None:
    for word, bit in (divmod(cpu, 64) for cpu in cpus):
        if word < len(words):
            words[word] |= 1 << bit
