"""Can a scheduler load on this host, and can ranks be placed?"""

import os
from pathlib import Path

from pyctl import cgroups, sched
from pyctl.bpf import host
from pyctl.doctor.check import Check, Level
from scx_policies.errors import ScxError
from scx_policies.gpus import ROOT, list_gpus
from scx_policies.text import counted
from scx_policies.topology import read_nodes


def check_scheduling() -> list[Check]:
    libbpf = ".".join(map(str, host.libbpf_version() or ()))
    status = sched.status(details=False)
    return [
        _from("kernel", host.check_sched_ext(), f"Linux {os.uname().release} has sched_ext"),
        _from("btf", host.check_btf(), "the kernel describes its types"),
        _from("libbpf", host.check_libbpf(), f"libbpf {libbpf} is new enough"),
        _from("bpffs", host.check_bpffs(), f"bpffs is mounted on {host.BPFFS}"),
        _check_cgroups(),
        _check_privileges(),
        _from("isolcpus", host.check_isolcpus(), "isolcpus= isolates no CPU"),
        _check_scheduler(status),
        _check_ejections(status),
    ]


def check_gpus(root: Path = ROOT) -> Check:
    devices = {gpu.device for gpu in list_gpus(root)}
    nodes = read_nodes(root / "sys")
    if not devices:
        fix = "If this host has GPUs, run this where /sys/bus/pci shows them."
        return Check("gpus", "unknown", "no GPU is in sight", fix)
    found = counted(len(devices), "GPU")
    if len(nodes) > 1 and (lost := [device for device in devices if device.node not in nodes]):
        message = f"the firmware gives no NUMA node for {len(lost)} of {found}"
        fix = "Update the firmware, or write each one's node to /sys/bus/pci/devices/*/numa_node."
        return Check("gpus", "warn", message, fix)
    used = len({device.node for device in devices})
    return Check("gpus", "ok", f"{found} on {counted(used, 'NUMA node')}")


def _from(name: str, problem: ScxError | None, healthy: str, level: Level = "fail") -> Check:
    return Check(name, level, problem.cause, problem.fix) if problem else Check(name, "ok", healthy)


def _check_cgroups() -> Check:
    try:
        return Check("cgroup-v2", "ok", f"cgroup v2 is mounted on {cgroups.require_tree().mount}")
    except ScxError as problem:
        return Check("cgroup-v2", "fail", problem.cause, problem.fix)


def _check_privileges() -> Check:
    if problem := host.check_privileges():  # about the caller, and no fault of the host's
        return Check("privileges", "warn", f"cannot load or measure: {problem.cause}", problem.fix)
    return Check("privileges", "ok", "this user may load BPF programs")


def _check_scheduler(status: "sched.Status") -> Check:
    if status.state == "foreign":
        cause = host.another_scheduler(status.scheduler or "unknown").cause
        fix = "Stop it before `scxctl load`, often with `systemctl stop scx scx_loader`."
        return Check("scheduler", "fail", cause, fix)
    running = status.policy or status.scheduler if status.state == "running" else None
    return Check("scheduler", "ok", f"{running or 'the default scheduler'} is running")


def _check_ejections(status: "sched.Status") -> Check:
    if status.state == "ejected":
        message = f"the kernel ejected {status.policy or 'the scheduler'}: {status.reason}"
        return Check("ejection", "warn", message, "Remove the cause, then `scxctl load` again.")
    if status.ejections:
        message = f"{counted(status.ejections, 'ejection')} since boot"
        return Check("ejection", "warn", message, "Run `dmesg | grep sched_ext` for the reasons.")
    if problem := host.check_privileges():
        message = f"no ejection is on record, but only root sees what is pinned in {host.BPFFS}"
        return Check("ejection", "unknown", message, problem.fix)
    return Check("ejection", "ok", "no scheduler of ours was ejected since boot")
