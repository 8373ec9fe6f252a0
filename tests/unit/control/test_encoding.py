"""What Python writes for the engine, and for its own later self."""

import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pyctl.bpf import BpfObject, Btf, to_python
from pyctl.sched import records
from pyctl.sched.records import Record, Setup
from pyctl.sched.settings import check_cpus, encode, surroundings
from scx_policies.errors import UsageError
from scx_policies.policy import Class, Policy
from scx_policies.topology import Cpu, Topology
from support import objects

BINDINGS = objects.compiled(Path(objects.__file__).with_name("bindings.bpf.c"))


def test_a_layout_has_the_compilers_offsets():
    with BpfObject(BINDINGS) as opened:
        awkward = opened.btf.struct("awkward")
        assert (opened.globals.factor, opened.globals.offset) == (2, 7)
    value = awkward(name=b"ab", wide=1, flag=True)
    value.negative = -1

    assert bytes(value) == b"ab" + bytes(6) + b"\1" + bytes(9) + b"\xff\xff\0\0\1" + bytes(9)
    assert to_python(value)["name"] == b"ab"
    with pytest.raises(AttributeError):
        value.misspelt = 1


def test_class_settings():
    btf = Btf.of_object("sched")
    whole = btf.constants["WHOLE"]
    first = Class("a", slice_us=750, min_share=0, max_share=25, cpus=frozenset({1, 64, 5000}))
    last = Class("b", preempt=False, min_share=50, avoid_reserved=True)
    bank = encode(Policy("p", (first, last), rank_by="weight"), btf, online_cpus=8)

    assert (bank.nr_classes, bank.weights_first) == (2, 1)
    a, b = bank.classes[:2]
    assert (a.slice_ns, a.share, a.ceiling) == (750_000, 1, 2 * whole)
    assert a.flags == btf.constants["CLASS_PREEMPTS"] | btf.constants["CLASS_CONFINED"]
    assert a.cpus.words[:3] == [2, 1, 0]
    assert (b.flags, b.share, b.ceiling) == (btf.constants["CLASS_AVOIDS_RESERVED"], whole // 2, 0)


def test_cpus_that_are_not_online():
    policy = Policy("p", (Class("a", priority_cpus=frozenset({3, 4})),))

    assert check_cpus(policy, frozenset(range(8))) == []
    assert check_cpus(policy, frozenset(range(4)))[0].endswith("not online here: 4")
    with pytest.raises(UsageError, match="Choose among 0-1"):
        check_cpus(policy, frozenset(range(2)))


def test_cpus_are_listed_nearest_first():
    """Three nodes of two caches, each with one core of two threads; CPUs 12 and 13 are offline."""
    nodes = {node: frozenset(range(4 * node, 4 * node + 4)) for node in range(3)}
    pairs = {cpu: frozenset({cpu, cpu ^ 1}) for cpu in range(12)}
    cpus = {cpu: Cpu(cpu, pair, pair, cpu // 4) for cpu, pair in pairs.items()}
    topology = Topology(frozenset(range(14)), frozenset(cpus), cpus, nodes)
    distances = {1: {0: 20, 1: 10, 2: 30}}

    assert surroundings(5, topology, distances) == (
        [5, 4, 6, 7, 0, 1, 2, 3, 8, 9, 10, 11, 12, 13],
        2,
        2,
        4,
    )
    assert surroundings(13, topology, distances) == ([13, *range(13)], 1, 1, 14)


@settings(derandomize=True, max_examples=50)
@given(st.text(), st.none() | st.binary(), st.lists(st.text()))
def test_a_record_round_trips(name, image, cgroups):
    record = Record(Setup(name, image=image, cgroups=tuple(cgroups)), baseline={name: [1, 2]})
    assert records.decode(records.encode(record)) == record


def test_the_first_formats_record_stays_readable():
    stored = {
        "format": 1,
        "setup": {"name": "p", "new": 1},
        "scheduler": "s",
        "enable_seq": 4,
        "new": 1,
    }
    assert records.decode(json.dumps(stored).encode()) == Record(
        Setup("p"), scheduler="s", enable_seq=4
    )


@pytest.mark.parametrize(
    "raw", [b"", b"[]", b"7", b"\xff", b"{}", b'{"setup": {}}', b'{"setup": 1}']
)
def test_a_damaged_record_reads_as_none(raw):
    assert records.decode(raw) is None
