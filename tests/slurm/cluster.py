"""A one-node Slurm cluster inside the guest, on its loopback interface."""

import contextlib
import os
import subprocess
from pathlib import Path

from support.control import wait_until

UNPACKED = Path(__file__).parents[2] / "build/slurm"
SPOOL = Path("/run/slurm-test")
START_S = 240

SLURM_CONF = f"""
ClusterName=test
SlurmctldHost=scx-vm(127.0.0.1)
SlurmUser=root
AuthType=auth/munge
MpiDefault=none
MailProg=/bin/true
MessageTimeout=90
ProctrackType=proctrack/cgroup
TaskPlugin=task/cgroup
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
StateSaveLocation={SPOOL}/state
SlurmdSpoolDir={SPOOL}/node
SlurmctldLogFile={SPOOL}/slurmctld.log
SlurmdLogFile={SPOOL}/slurmd.log
NodeName=scx-vm NodeAddr=127.0.0.1 CPUs=4 Features=scx-boost
PartitionName=all Nodes=ALL Default=YES State=UP
"""
CGROUP_CONF = "CgroupPlugin=cgroup/v2\nIgnoreSystemd=yes\n"


def node_state():
    return subprocess.run(["sinfo", "-ho%T"], capture_output=True, text=True).stdout.strip()


def install():
    assert UNPACKED.is_dir(), "run `make test-slurm`"
    for folder, _, names in os.walk(UNPACKED):
        place = Path("/", Path(folder).relative_to(UNPACKED))
        place.mkdir(exist_ok=True)
        for name in names:
            link = place / name.removesuffix("-wlm")  # as update-alternatives would
            link.unlink(missing_ok=True)
            link.symlink_to(Path(folder, name))


@contextlib.contextmanager
def running(extra_lines):
    install()
    for folder in ("/etc/slurm", "/run/munge", f"{SPOOL}/state", "/sys/fs/cgroup/system.slice"):
        os.makedirs(folder, exist_ok=True)
    for cgroup in ("/sys/fs/cgroup", "/sys/fs/cgroup/system.slice"):
        Path(cgroup, "cgroup.subtree_control").write_text("+cpu +cpuset +memory")
    own = Path("/sys/fs/cgroup/system.slice/slurmd.service")
    own.mkdir()
    Path("/etc/slurm/slurm.conf").write_text(SLURM_CONF + "\n".join(extra_lines) + "\n")
    Path("/etc/slurm/cgroup.conf").write_text(CGROUP_CONF)
    Path("/etc/hosts").write_text("127.0.0.1 localhost scx-vm\n")
    key = SPOOL / "munge.key"
    key.touch(0o600)
    key.write_bytes(os.urandom(64))
    # Slurm resolves names with AI_ADDRCONFIG, for which 127.0.0.1 does not count as an address.
    subprocess.run(["/run/scx-vm/busybox", "ip", "addr", "add", "127.0.0.2/8", "dev", "lo"])
    files = [f"--{kind}-file={SPOOL}/munge.{kind}" for kind in ("key", "log", "pid", "seed")]
    with contextlib.ExitStack() as daemons:

        def start(*words, **options):
            daemon = daemons.enter_context(subprocess.Popen(words, **options))
            daemons.callback(daemon.kill)

        start("/usr/sbin/munged", "--foreground", "--force", *files)
        wait_until(Path("/run/munge/munge.socket.2").exists, START_S)
        start("/usr/sbin/slurmctld", "-D")
        start("/usr/sbin/slurmd", "-D", preexec_fn=lambda: (own / "cgroup.procs").write_text("0"))
        wait_until(lambda: node_state() == "idle", START_S)
        yield
