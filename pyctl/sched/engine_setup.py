"""Prepare our engine for a policy, or put a new policy into the one that runs."""

import dataclasses
import time
from collections.abc import Mapping

from pyctl.bpf import BpfObject, Btf, Globals, Map, Program
from pyctl.bpf.maps import wait_for_running_programs
from pyctl.classify import kernel as classifier
from pyctl.sched import notice, pins, settings
from pyctl.sched.pinned import PinnedEngine, digest
from pyctl.sched.records import Record, Setup
from scx_policies.errors import ScxError
from scx_policies.policy import Policy
from scx_policies.topology import Topology, read_distances

_SIZED_BY_CPUS = ("surroundings", "cpu_states", "alarms")


def prepare(engine: BpfObject, setup: Setup, policy: Policy, topology: Topology) -> Record:
    """Everything short of attaching, so that a failure here disturbs nothing."""
    cpus, most = max(topology.possible) + 1, engine.btf.constants["MAX_CPUS"]
    if cpus > most:
        raise ScxError(
            f"this host can have {cpus} CPUs, and the engine's limit is {most}",
            f"If fewer are installed, boot with nr_cpus={most}.",
        )
    engine.globals.nr_cpus = cpus
    for name in _SIZED_BY_CPUS:
        engine.resize(name, cpus)
    if "SCX_ENQ_IMMED" in Btf.kernel().enum("scx_enq_flags"):
        engine.drop_callback("engine_cpu_release")  # needless there, and logged as deprecated
    engine.load()
    for hook in classifier.HOOKS:  # before the scan, so that no thread slips between the two
        engine.attach(hook)
    _stage(policy, 1, topology, engine.btf, engine.globals, engine.maps, engine.programs)
    engine.globals.generation = 1
    baseline = {name: [0, 0] for name in policy.class_names}
    return Record(setup, engine=digest(engine.image), generation=1, baseline=baseline)


def swap(old: Record, setup: Setup, policy: Policy, topology: Topology) -> None:
    """One store to `generation` switches the rules, the settings and the record together."""
    with PinnedEngine(old) as engine:
        generation = old.generation + 1
        wait_for_running_programs()  # one may still be reading the bank of two swaps ago
        _stage(
            policy, generation, topology, engine.btf, engine.globals, engine.maps, engine.programs
        )
        baseline = dict(zip(policy.class_names, engine.counters(), strict=False))
        new = dataclasses.replace(
            old, setup=setup, since=time.time(), generation=generation, baseline=baseline
        )
        pins.add_record(new)
        notice.post(old, "swapping")
        engine.globals.generation = generation
        notice.post(new)
        pins.keep_only_record(generation)


def _stage(
    policy: Policy,
    generation: int,
    topology: Topology,
    btf: Btf,
    variables: Globals,
    maps: Mapping[str, Map],
    programs: Mapping[str, Program],
) -> None:
    _write_topology(maps["surroundings"], topology)
    variables.settings[generation & 1] = settings.encode(policy, btf, len(topology.online))
    classifier.stage(policy, generation, maps, programs[classifier.SCAN])


def _write_topology(surroundings: Map, topology: Topology) -> None:
    """Also on a swap, which thereby learns of CPUs that have come online."""
    distances = {node: read_distances(node) for node in topology.nodes}
    for cpu in range(surroundings.max_entries):
        near = settings.surroundings(cpu, topology, distances)
        value = surroundings.Value(
            in_core=near.in_core, in_cache=near.in_cache, in_node=near.in_node
        )
        value.nearest[: len(near.nearest)] = near.nearest
        surroundings[cpu] = value
