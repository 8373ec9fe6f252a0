"""Drive the classifier of bpf/classify.h, in whichever BPF object includes it."""

import os
from collections.abc import Mapping
from typing import NamedTuple

from pyctl.bpf import BpfObject, Map, Program, records
from pyctl.classify.graph import Graph
from scx_policies.policy import Policy
from scx_policies.policy.model import RELATION_KEYS

# Attach them in this order, so that no record is made before something would delete it.
HOOKS = ("cls_on_free", "cls_on_exit", "cls_on_rename", "cls_on_move", "cls_on_fork")
SCAN = "cls_scan"


class Seen(NamedTuple):
    """A thread as the kernel classifies it."""

    tid: int
    pid: int
    comm: bytes
    cgroup_id: int
    generation: int
    class_: int
    rule: int | None  # an index into Policy.entries()
    outside: bool  # of the policy's confinement


def stage(policy: Policy, generation: int, maps: Mapping[str, Map], scanner: Program) -> None:
    """Prepare the idle bank. The policy takes effect when the caller publishes `generation`."""
    banks, graphs, index = maps["cls_banks"], maps["cls_graphs"], generation & 1
    graph = Graph(policy, graphs.btf.constants)
    image = graphs.Value()
    image.tests[: len(graph.tests)] = graph.tests
    image.cgroup_patterns[: len(graph.cgroup_patterns)] = list(graph.cgroup_patterns)
    image.text[: len(graph.text)] = graph.text
    bank = banks.Value(
        serial=int.from_bytes(os.urandom(8)),
        nr_cgroup_patterns=len(graph.cgroup_patterns),
        class_entry=graph.class_entry,
        marks_entry=graph.marks_entry,
        process_entry=graph.process_entry,
        marks=graph.marks_for(*RELATION_KEYS),
        lineage_marks=graph.marks_for("descends_from"),
        worker_marks=graph.marks_for("has_worker"),
    )
    banks[index] = banks.Value()
    graphs[index] = image
    banks[index] = bank  # an update is not atomic, so the generation goes in after the rest
    bank.generation = generation
    banks[index] = bank
    scanner.iterate()


def install(loaded: BpfObject, policy: Policy) -> None:
    """Put a policy in force in an object that this process holds open."""
    generation = loaded.globals.generation + 1
    stage(policy, generation, loaded.maps, loaded.programs[SCAN])
    loaded.globals.generation = generation


def scan(scanner: Program) -> list[Seen]:
    """Every thread in the caller's pid namespace."""
    codes = scanner.btf.enum("rule_codes")
    unmatched, outside = set(codes.values()), codes["RULE_OUTSIDE"]
    return [
        Seen(
            found.tid,
            found.pid,
            found.comm,
            found.cgroup_id,
            found.generation,
            getattr(found, "class"),
            None if found.rule in unmatched else found.rule,
            found.rule == outside,
        )
        for found in records(scanner.btf.struct("seen_thread"), scanner.iterate())
    ]
