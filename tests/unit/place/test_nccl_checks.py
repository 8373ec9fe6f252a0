"""Which topology file is in effect, whether it fits the host, and the network plugin."""

import os
import shutil
import subprocess

import pytest

from pyctl.doctor.nccl import check_nccl
from pyctl.nccl.settings import DEFAULT_TOPOLOGY
from pyctl.place.view import View
from support import hosts

GPU, NIC = 0x030200, 0x020700
DEVICES = [("0000:10:00.0", GPU, 1), ("0000:20:00.0", GPU, 0), ("0000:21:00.0", NIC, 0)]
PLUGIN_SOURCE = """
extern int fi_version;
const char *folder = "/opt/ofi/share/xml", *names[] = {"p4d-24xl-topo.xml", "g5.48xl-topo.xml"};
int version(void) { return fi_version; }
"""


@pytest.fixture
def host(tmp_path):
    host = hosts.Host(tmp_path).add_cpus(nodes=2, cores=1)
    host.add_nvidia("0000:10:00.0", 1)
    host.add_nvidia("0000:20:00.0", 0)
    host.add_nic("0000:21:00.0", 0, "mlx5_0")
    host.write("/opt/topo.xml", hosts.topology_file(DEVICES))
    return host


def topology(host, **environ):
    return check_nccl(View(environ, root=host.root, cwd="opt"), host.sysfs)[0]


def plugin(host, **environ):
    return check_nccl(View(environ, root=host.root), host.sysfs)[1]


def test_each_source_overrides_the_next(host):
    assert (topology(host).level, plugin(host).level) == ("ok", "ok")
    host.write(DEFAULT_TOPOLOGY, b"")
    assert f"{DEFAULT_TOPOLOGY} (NCCL's default)" in topology(host).message
    host.write("/etc/nccl.conf", "#NCCL_TOPO_FILE=/no\r\nNCCL_TOPO_FILE=/opt/topo.xml\r")
    assert topology(host).level == "ok" and "line 2 of /etc/nccl.conf" in topology(host).message
    host.write("/home/a/.nccl.conf", "NCCL_TOPO_FILE=/users")
    host.write("/other.conf", "NCCL_TOPO_FILE=/others")
    assert "file /users " in topology(host, HOME="/home/a").message
    assert "file /others " in topology(host, HOME="/home/a", NCCL_CONF_FILE="/other.conf").message
    overridden = topology(host, NCCL_TOPO_FILE="/gone.xml")
    assert overridden.level == "fail"
    assert "/gone.xml (set by the environment, which overrides /opt/topo.xml" in overridden.message
    assert topology(host, NCCL_TOPO_FILE="").level == "fail"


@pytest.mark.parametrize(
    ("line", "level"),
    [
        ("export NCCL_TOPO_FILE=/opt/topo.xml", "warn"),
        ("NCCL_TOPO_FILE = /opt/topo.xml", "warn"),
        ("\ufeffNCCL_TOPO_FILE=/opt/topo.xml", "warn"),
        ('NCCL_TOPO_FILE="/opt/topo.xml"', "fail"),
        ("NCCL_TOPO_FILE=/opt/topo.xml ", "fail"),
    ],
)
def test_a_line_that_nccl_misreads_is_named(host, line, level):
    host.write("/etc/nccl.conf", line)
    found = topology(host)
    assert found.level == level and "line 1 of /etc/nccl.conf" in found.message
    assert "quotes" in found.fix


def test_paths_resolve_as_in_the_jobs_container(host):
    (host.root / "link").symlink_to("/opt/../../opt/topo.xml")
    (host.root / "loop").symlink_to("/loop")
    os.mkfifo(host.root / "pipe")
    levels = {"topo.xml": "ok", "/link": "ok", "/loop": "fail", "/opt": "fail", "/pipe": "unknown"}
    assert {path: topology(host, NCCL_TOPO_FILE=path).level for path in levels} == levels


@pytest.mark.parametrize(
    ("devices", "level", "cause"),
    [
        ([*DEVICES, ("0000:30:00.0", GPU, 0)], "fail", "another machine"),
        ([("0000:21:00.0", GPU, 0)], "fail", "another machine"),
        ([("0000:31:00.0", NIC, 0)], "fail", "another machine"),
        ([*DEVICES, ("0000:31:00.0", NIC, 0)], "warn", "lacks 1 of its 2 NICs"),
        (DEVICES[1:], "warn", "leaves out 1"),
        ([("0000:10:00.0", GPU, 0), *DEVICES[1:]], "warn", "on node 0, the firmware on 1"),
    ],
)
def test_the_file_is_compared_with_the_host(host, devices, level, cause):
    host.write("/opt/topo.xml", hosts.topology_file(devices))
    found = topology(host, NCCL_TOPO_FILE="/opt/topo.xml")
    assert found.level == level and cause in found.message and "/opt/topo.xml" in found.message


def test_another_gpu_model_is_another_machine(host):
    host.write("/t", hosts.topology_file(DEVICES).replace(b"/>", b' device="0x2330"/>'))
    assert "another machine" in topology(host, NCCL_TOPO_FILE="/t").message


def test_with_no_bus_in_sight_the_fit_is_unknown(host):
    shutil.rmtree(host.sysfs / "bus")
    assert topology(host, NCCL_TOPO_FILE="/opt/topo.xml").level == "unknown"


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """A stand-in with aws-ofi-nccl's compiled-in paths and its need for libfabric."""
    folder = tmp_path_factory.mktemp("plugin")
    for source, output in [
        ("int fi_version;", ["libfabric.so.1"]),
        (PLUGIN_SOURCE, ["libnccl-net.so", "-L.", "-l:libfabric.so.1", "-Wl,-rpath,$ORIGIN/efa"]),
    ]:
        command = ["gcc", "-shared", "-fPIC", "-nostdlib", "-xc", "-", "-o", *output]
        subprocess.run(command, input=source, text=True, cwd=folder, check=True)
    return folder


def test_a_plugin_copied_without_its_files(host, built):
    host.write("/conda/lib/libnccl-net.so", (built / "libnccl-net.so").read_bytes())
    found = plugin(host, CONDA_PREFIX="/conda")
    assert found.level == "warn" and "/opt/ofi/share/xml" in found.message
    found = plugin(host, LD_LIBRARY_PATH="/a:/conda/lib", NCCL_TOPO_FILE="/opt/topo.xml")
    assert found.level == "warn" and "without libfabric.so.1" in found.message
    host.write("/conda/lib/efa/libfabric.so.1")
    host.write("/opt/ofi/share/xml/p4d-24xl-topo.xml")
    assert "has the files" in plugin(host, CONDA_PREFIX="/conda").message


@pytest.mark.parametrize(("instance", "level"), [("p4d.24xlarge", "fail"), ("p5.48xlarge", "ok")])
def test_on_ec2_the_plugin_chooses_the_file(host, built, instance, level):
    host.write("/usr/lib/libnccl-net-ofi.so", (built / "libnccl-net.so").read_bytes())
    host.write("sys/class/dmi/id/sys_vendor", "Amazon EC2")
    host.write("sys/class/dmi/id/product_name", instance)
    found = topology(host, NCCL_NET_PLUGIN="ofi")
    assert found.level == level
    assert ("p4d-24xl-topo.xml (set by the network plugin" in found.message) == (level == "fail")


def test_a_plugin_that_is_absent_or_cut_short(host, built):
    assert plugin(host, NCCL_NET_PLUGIN="ofi").level == "warn"
    host.write("/lib/libnccl-net.so", (built / "libnccl-net.so").read_bytes()[:200])
    assert "not a shared library" in plugin(host).message
    assert plugin(host, NCCL_NET_PLUGIN="none").level == "ok"
