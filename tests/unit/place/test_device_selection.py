"""Which GPU, CPUs and memory a rank gets, on trees shaped like real 8-GPU hosts."""

import shutil
import sys
from types import SimpleNamespace

import pytest

from scx_policies import gpus
from scx_policies.binding import remark
from scx_policies.errors import UsageError
from scx_policies.launchers import LocalRank, cpus_before_binding, local_rank
from scx_policies.placement import Allowance, plan
from support import hosts
from support.hosts import uuid_of


@pytest.fixture(scope="module")
def cloud(tmp_path_factory):
    return hosts.four_node_cloud_host(tmp_path_factory.mktemp("cloud"))


@pytest.fixture
def server(tmp_path):
    return hosts.two_socket_server(tmp_path)


def place(host, gpu=None, allowed=None, split=False, **environ):
    environ = {name: str(value) for name, value in environ.items()}
    return plan(gpu, environ, allowed or host.everything, split, host.root)


@pytest.mark.parametrize("variable", ["LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "SLURM_LOCALID"])
def test_the_node_comes_from_sysfs_not_from_the_rank(cloud, variable):
    placed = [place(cloud, **{variable: rank}) for rank in range(8)]
    assert [p.node for p in placed] == [1, 1, 0, 0, 3, 3, 2, 2]
    assert all(set(p.cpus) == cloud.nodes[p.node] and p.memory_node == p.node for p in placed)


@pytest.mark.parametrize(
    ("visible", "rank", "expected"),
    [
        ("7,2,0", 0, 7),
        ("7, 2, 0", 1, 2),
        (f"{uuid_of(5)},{uuid_of(1)}", 1, 1),
        (uuid_of(6)[:8], 0, 6),
        (f"MIG-{uuid_of(4)}/1/0", 0, 4),
        ("5", 3, 5),  # srun --gpus-per-task=1
        ("6,-1,2", 1, 6),  # a bad entry ends the list
    ],
)
def test_visible_devices_reorder(cloud, visible, rank, expected):
    assert place(cloud, CUDA_VISIBLE_DEVICES=visible, LOCAL_RANK=rank).gpu == cloud.gpus[expected]


@pytest.mark.parametrize("visible", ["", "-1", "9", "1,1", "GPU-a", "NoDevFiles"])
def test_no_visible_device_leaves_it_unbound(cloud, visible):
    placed = place(cloud, CUDA_VISIBLE_DEVICES=visible)
    assert not placed.cpus and "CUDA_VISIBLE_DEVICES" in placed.note


@pytest.mark.parametrize(
    "gpu", ["1", "cuda:1", uuid_of(4), "000b:00:00.0", "0000000B:00:00.0", "0, 0, 1", "0,0,1,0"]
)
def test_ways_to_name_a_gpu(cloud, gpu):
    assert place(cloud, gpu, CUDA_VISIBLE_DEVICES="2,4", LOCAL_RANK=2).gpu == "000b:00:00.0"


def test_any_pci_device_can_be_named(cloud):
    assert place(cloud, "0105:00:00.0").node == 3


@pytest.mark.parametrize(
    ("gpu", "cause"),
    [
        ("8", "no GPU 8"),
        ("0,1,0000:99:00.0", "no PCI device at 0000:99:00.0"),
        ("GPU-ffff", "no single GPU"),
        ("", "is not a GPU's number"),
        ("-1", "is not a GPU's number"),
        ("0,1", "none for local rank 2"),
    ],
)
def test_an_explicit_gpu_must_exist(cloud, gpu, cause):
    with pytest.raises(UsageError, match=cause):
        place(cloud, gpu, LOCAL_RANK=2)


@pytest.mark.parametrize("driver", [True, False])
def test_the_management_display_and_switches_are_no_gpus(server, driver):
    if not driver:
        shutil.rmtree(server.root / "proc")
    assert [gpu.device.address for gpu in gpus.list_gpus(server.root)] == server.gpus


def test_a_container_numbers_only_the_gpus_it_was_given(server):
    for minor in (0, 1, 2, 3, 4, 6):
        (server.root / f"dev/nvidia{minor}").unlink()
    assert place(server, CUDA_VISIBLE_DEVICES="0,1", LOCAL_RANK=1).gpu == server.gpus[7]


def test_mixed_models_need_a_stated_order(server):
    server.add_nvidia("0000:0a:00.0", 1, hosts.A100)
    assert "CUDA_DEVICE_ORDER" in place(server).note
    assert place(server, CUDA_DEVICE_ORDER="PCI_BUS_ID").gpu == "0000:0a:00.0"
    assert place(server, CUDA_VISIBLE_DEVICES=uuid_of(0)).node == 0


def test_amd_gpus_are_numbered_as_rocm_does(tmp_path):
    host = hosts.amd_server(tmp_path)
    assert [place(host, LOCAL_RANK=rank).node for rank in range(8)] == [1] * 4 + [0] * 4
    assert place(host, ROCR_VISIBLE_DEVICES="2,5", HIP_VISIBLE_DEVICES="1").gpu == host.gpus[5]
    assert place(host, ROCR_VISIBLE_DEVICES="GPU-000000000000abc3").gpu == host.gpus[3]
    shutil.rmtree(host.sysfs / "class")
    assert place(host).gpu == "0000:05:00.0"


def test_an_unknown_node_leaves_it_unbound(tmp_path):
    placed = place(hosts.two_socket_server(tmp_path, nodes=[-1] * 8))
    assert (placed.gpu, placed.cpus, placed.memory_node) == ("0000:1b:00.0", (), None)
    assert "firmware does not say" in placed.note


def test_one_node_needs_no_binding(tmp_path):
    host = hosts.Host(tmp_path).add_cpus(nodes=1, cores=4)
    host.add_nvidia("0000:01:00.0", 0)
    assert (place(host).cpus, place(host).note) == ((), "this host has one NUMA node")


def test_a_node_without_cpus_borrows_the_nearest(server):
    server.add_node(2, distances="40 20 10")
    server.add_device(server.gpus[0], 0x030200, hosts.NVIDIA, hosts.H100, 2)
    assert (set(place(server).cpus), place(server).memory_node) == (server.nodes[1], 2)
    no_memory_there = Allowance(server.everything.cpus, frozenset({0, 1}))
    assert place(server, allowed=no_memory_there).memory_node == 1


def test_it_stays_inside_the_cpuset(cloud):
    allowed = Allowance(frozenset(range(20, 30)), frozenset({0}))
    placed = place(cloud, "0", allowed)
    assert (placed.cpus, placed.memory_node) == (tuple(range(24, 30)), 0)
    outside = place(cloud, "4", allowed)
    assert not outside.cpus and "may use only 20-29" in outside.note


@pytest.mark.parametrize("own_gpu_only", [False, True])
def test_ranks_split_a_node_by_whole_cores(server, own_gpu_only):
    for rank in range(8):
        visible = {"CUDA_VISIBLE_DEVICES": rank} if own_gpu_only else {}
        placed = place(server, split=True, LOCAL_RANK=rank, LOCAL_WORLD_SIZE=8, **visible)
        assert placed.cpus == (2 * rank, 2 * rank + 1, 2 * rank + 16, 2 * rank + 17)


@pytest.mark.parametrize("ranks", [2, 3, 16, 20])
def test_ranks_on_one_gpu_share_out_every_cpu(server, ranks):
    shares = [
        place(server, "0", split=True, LOCAL_RANK=rank, LOCAL_WORLD_SIZE=ranks).cpus
        for rank in range(ranks)
    ]
    assert all(shares) and set().union(*shares) == server.nodes[0]
    assert sum(map(len, shares)) == max(16, ranks)


def test_only_one_rank_says_that_the_job_is_unbound(tmp_path):
    placed = place(hosts.Host(tmp_path).add_cpus(nodes=2, cores=1))
    said = [remark(placed, LocalRank(rank, 3)) for rank in range(3)]
    assert said == ["running unbound: no GPU was found", "", ""]


@pytest.mark.parametrize(
    ("environ", "expected"),
    [
        ({"SLURM_LOCALID": "0", "LOCAL_RANK": "3", "LOCAL_WORLD_SIZE": "8"}, LocalRank(3, 8)),
        ({"LOCAL_RANK": "-1", "OMPI_COMM_WORLD_LOCAL_RANK": " 2\r"}, LocalRank(2)),
        (
            {"SLURM_LOCALID": "1", "SLURM_NODEID": "2", "SLURM_STEP_TASKS_PER_NODE": "4(x2),3"},
            LocalRank(1, 3),
        ),
    ],
)
def test_the_innermost_launcher_gives_the_rank(environ, expected):
    assert local_rank(environ) == expected


def test_a_rank_must_be_a_number():
    with pytest.raises(UsageError, match="LOCAL_RANK is 'one'"):
        local_rank({"LOCAL_RANK": "one"})


def test_sruns_binding_is_replaced_but_tasksets_is_kept():
    environ = {"SLURM_CPU_BIND_LIST": "0x003,0x300"}
    assert cpus_before_binding(environ, frozenset({8, 9})) == {0, 1, 8, 9}
    assert cpus_before_binding(environ, frozenset({8})) == {8}


def test_nvml_is_asked_first(monkeypatch):
    class Refused(Exception):
        pass

    def handle(index):
        if index == 1:
            raise Refused
        return index

    nvml = SimpleNamespace(
        NVMLError=Refused,
        nvmlInit=lambda: None,
        nvmlShutdown=lambda: None,
        nvmlDeviceGetCount=lambda: 3,
        nvmlDeviceGetHandleByIndex=handle,
        nvmlDeviceGetPciInfo=lambda n: SimpleNamespace(domain=0xAB, bus=n, device=0, pciDeviceId=0),
        nvmlDeviceGetUUID=lambda n: n if isinstance(n, str) else uuid_of(n),
        nvmlDeviceGetName=lambda n: b"NVIDIA A100",
        nvmlDeviceGetMaxMigDeviceCount=lambda n: 1,
        nvmlDeviceGetMigDeviceHandleByIndex=lambda n, slot: f"MIG-{n}{n}",
    )
    monkeypatch.setitem(sys.modules, "pynvml", nvml)
    found = gpus.list_gpus()
    assert [gpu.device.address for gpu in found] == ["00ab:00:00.0", "00ab:02:00.0"]
    assert gpus.visible_gpus(found, {"CUDA_VISIBLE_DEVICES": "MIG-22"}) == found[1:]
