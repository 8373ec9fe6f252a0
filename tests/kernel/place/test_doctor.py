"""`scxctl doctor` on a kernel with sched_ext, two nodes, cgroups and other users."""

import os
import signal
import time
from pathlib import Path

import pytest

from pyctl import sched
from pyctl.bpf import BpfObject, host
from support.doctored import checks_of, job

pytestmark = pytest.mark.vm(cpus=8, smt=2, nodes=2, gpus=(1, 0), once=True)

ON_NODE_1, ON_NODE_0 = "0000:21:00.0", "0000:29:00.0"
TRAINER = "scx_policies.name_thread()"


def levels(checks, *names):
    return [checks[name].level for name in names]


def test_a_healthy_host_then_an_ejection():
    assert {name for name, check in checks_of().items() if check.level != "ok"} == {"gpus"}
    sched.load("trainer-boost")
    assert checks_of()["scheduler"].message == "trainer-boost is running"
    Path("/proc/sysrq-trigger").write_text("S")
    while (host.SCHED_EXT / "state").read_text() != "disabled\n":
        time.sleep(0.05)
    found = checks_of()["ejection"]
    assert found.level == "warn" and "sysrq" in found.message.lower()


def test_another_scheduler():
    with BpfObject("example") as other:
        other.load()
        other.attach_struct_ops("example_ops")
        found = checks_of()["scheduler"]
        assert found.level == "fail" and host.running_scheduler() in found.message


def test_a_trainer_outside_the_policys_cgroups():
    sched.load("trainer-boost", cgroups=["/elsewhere"])
    with job(TRAINER) as pid:
        found = checks_of(pid)["job-trainer"]
    assert found.level == "warn" and "leaves it in class other" in found.message


def test_threads_and_memory_near_and_far():
    numa = "job-numa-cpus", "job-numa-memory"
    with job(prefix=["scxctl", "run", "--gpu", ON_NODE_1]) as pid:
        assert levels(checks_of(pid), *numa) == ["ok", "ok"]
        assert levels(checks_of(pid, ON_NODE_0), *numa) == ["warn", "warn"]
    with job(prefix=["numactl", "--cpunodebind=1", "--membind=0"]) as pid:
        assert levels(checks_of(pid), *numa) == ["unknown", "unknown"]
        assert levels(checks_of(pid, ON_NODE_1), *numa) == ["ok", "warn"]


def test_a_limit_on_a_parent_throttles_under_either_scheduler():
    parent = Path("/sys/fs/cgroup/limited")
    (parent.parent / "cgroup.subtree_control").write_text("+cpu")
    (parent / "job").mkdir(parents=True)
    try:
        with job("import signal; signal.signal(signal.SIGUSR1, lambda *_: compute())") as pid:
            (parent / "job/cgroup.procs").write_text(str(pid))
            (parent / "cpu.max").write_text("10000 100000")
            assert checks_of(pid)["job-cpu-limit"].level == "ok"
            os.kill(pid, signal.SIGUSR1)
            default = checks_of(pid)["job-cpu-limit"]
            sched.load("trainer-boost")
            ours = checks_of(pid)["job-cpu-limit"]
            (parent / "cpu.max").write_text("max")
    finally:
        (parent / "job").rmdir()
        parent.rmdir()
    assert default.level == ours.level == "warn" and "/limited throttles" in ours.message


def test_files_are_read_in_the_jobs_mount_namespace_as_its_user():
    text = f'<system version="1"><cpu numaid="1"><pci busid="{ON_NODE_1}"/></cpu></system>'
    code = f"""
open("/mnt/real.xml", "w").write({text!r})
os.symlink("/mnt/real.xml", "/mnt/topo.xml")
os.setuid(65534)
"""
    private = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none /mnt && exec "$@"', "sh"]
    with job(code, private, NCCL_TOPO_FILE="/mnt/topo.xml") as pid:
        assert not os.path.exists("/mnt/topo.xml")
        assert checks_of(pid)["nccl-topology"].level == "ok"
        os.chmod(f"/proc/{pid}/root/mnt/real.xml", 0o600)
        found = checks_of(pid)["nccl-topology"]
    assert found.level == "fail" and "Permission denied" in found.message
    assert os.geteuid() == 0
