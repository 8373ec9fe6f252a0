"""Shapes that need a boot of their own."""

import os
from pathlib import Path

import pytest

from pyctl import sched
from pyctl.bpf import Btf, possible_cpus
from stress import storms
from stress.health import POLICIES, above_the_crowd, endure, leaving_nothing
from support.control import sysfs

pytestmark = [pytest.mark.slow, pytest.mark.vm(timeout=1800)]


@pytest.fixture(autouse=True)
def engine():
    with leaving_nothing():
        sched.load("fair")
        yield


@pytest.mark.vm(cpus=128, smt=2, nodes=4, memory=4096, once=True)
def test_128_cpus_on_4_nodes(crowd):
    assert len(crowd.cpus) == 128
    for cpu in crowd.cpus[::31]:
        crowd.repeat(storms.nap, "trainer_main", cpu)
    crowd.repeat(storms.nap)
    endure(crowd, POLICIES, 0)


@pytest.mark.vm(cpus=2, possible_cpus=4, cpuless_nodes=1, append="nohz_full=1")
def test_offline_late_and_tickless_cpus_and_a_node_without_any(crowd):
    assert (possible_cpus(), os.cpu_count()) == (4, 2)
    assert Path("/sys/devices/system/cpu/nohz_full").read_text() == "1\n"
    crowd.set("/sys/devices/system/cpu/cpu2/online", "1", "0")
    crowd.cpus = [0, 1, 2]
    storms.wake_ups_on_idle_cpus(crowd)
    with above_the_crowd():
        endure(crowd, POLICIES, 4)
        for cpu in (1, 2):
            crowd.repeat(storms.spin, "trainer_main", cpu)
            crowd.repeat(storms.spin, "worker", cpu)
        endure(crowd, POLICIES, 12)


@pytest.mark.vm(memory=4096, once=True)
def test_more_cgroups_than_the_engine_has_room_for(crowd):
    room = Btf.of_object("sched").constants["MAX_GROUPS"]
    parent = crowd.cgroup("many")
    (parent / "cgroup.subtree_control").write_text("+cpu")
    for number in range(room):
        (parent / str(number)).mkdir()
    for name in ("trainer_main", "worker"):
        crowd.repeat(storms.spin, name, cgroup=parent / str(room - 1))
    with above_the_crowd():
        endure(crowd, ["trainer-boost", "trainer-shared"], 2)
    assert sysfs("state") == "enabled"
