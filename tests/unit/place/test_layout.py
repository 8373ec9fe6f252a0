"""CPU lists, the topology, and the tree that `scxctl topo` draws."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pyctl.commands.topo import draw
from pyctl.place.layout import read_layout
from scx_policies.topology import format_cpu_list, parse_cpu_list
from support import hosts


@settings(derandomize=True, deadline=None, database=None)
@given(st.frozensets(st.integers(0, 40)))
def test_cpu_lists_round_trip(cpus):
    assert parse_cpu_list(format_cpu_list(cpus)) == cpus


@pytest.mark.parametrize("text", ["3-1", "0-999999999", "a", "1,,2", "-1"])
def test_bad_cpu_lists_are_refused(text):
    with pytest.raises(ValueError, match="CPU"):
        parse_cpu_list(text)


def test_the_tree(tmp_path):
    host = hosts.Host(tmp_path).add_cpus(nodes=2, cores=2, smt=2)
    host.add_node(2)
    host.add_device("0000:03:00.0", 0x030000, hosts.ASPEED, 0x2000, 0)
    host.add_nvidia("0000:10:00.0", 1)
    host.add_nvidia("0000:20:00.0", -1)
    host.add_nic("0000:11:00.0", 1, "mlx5\x1b")
    for cpu, cache in ((0, "0,4"), (1, "1,5")):
        host.write(f"sys/devices/system/cpu/cpu{cpu}/cache/index3/shared_cpu_list", cache)
    assert draw(read_layout({"CUDA_VISIBLE_DEVICES": "1"}, tmp_path)).split("\n") == [
        "node 0  256.0 GiB",
        "├─ 1 core  CPUs 0,4",
        "├─ 1 core  CPUs 1,5",
        "└─ other  0000:03:00.0  a display adapter, not a GPU",
        "node 1  256.0 GiB",
        "├─ 2 cores  CPUs 2-3,6-7",
        f"├─ GPU -  0000:10:00.0  NVIDIA A100  {hosts.uuid_of(0)}",
        "└─ NIC    0000:11:00.0  mlx5\\x1b",
        "node 2  256.0 GiB",
        "└─ no CPUs",
        "node unknown",
        f"└─ GPU 0  0000:20:00.0  NVIDIA A100  {hosts.uuid_of(1)}",
    ]
