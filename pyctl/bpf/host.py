"""What a host needs before BPF programs load. A check returns the problem, or None."""

import os
from pathlib import Path

from pyctl.bpf import libbpf
from scx_policies.errors import ScxError
from scx_policies.topology import format_cpu_list, read_attribute, read_cpu_list

BPFFS = Path("/sys/fs/bpf")
RUN = Path("/run/scxctl")
SCHED_EXT = Path("/sys/kernel/sched_ext")
KERNEL_BTF = Path("/sys/kernel/btf/vmlinux")
ISOLATED = Path("/sys/devices/system/cpu/isolated")
PROC_SELF = Path("/proc/self")
LIBBPF_FOR_TRACING = (1, 0)
LIBBPF_FOR_SCHEDULING = (1, 3)
_CAP_SYS_ADMIN, _CAP_PERFMON, _CAP_BPF = 1 << 21, 1 << 38, 1 << 39


def check_sched_ext() -> ScxError | None:
    if SCHED_EXT.is_dir():
        return None
    return ScxError(
        f"this kernel ({os.uname().release}) has no sched_ext",
        "Boot Linux 6.12 or later, built with CONFIG_SCHED_CLASS_EXT=y. "
        "To try it in a guest: scxctl vm run -- sh -c 'scxctl load trainer-boost && scxctl status'",
    )


def check_privileges() -> ScxError | None:
    status = read_attribute(PROC_SELF / "status").partition("\nCapEff:")[2].split()
    held = int(status[0], 16) if status else 0
    if held & _CAP_SYS_ADMIN or (held & _CAP_BPF and held & _CAP_PERFMON):
        return None
    if os.geteuid() == 0:
        return ScxError(
            "root lacks CAP_BPF and CAP_PERFMON here",
            "Run it on the host, or give this container or service those capabilities.",
        )
    return ScxError("this needs root, or CAP_BPF and CAP_PERFMON", "Run it with sudo.")


def libbpf_version() -> tuple[int, int] | None:
    try:
        return libbpf.lib().libbpf_major_version(), libbpf.lib().libbpf_minor_version()
    except ScxError:
        return None


def check_libbpf(minimum: tuple[int, int] = LIBBPF_FOR_SCHEDULING) -> ScxError | None:
    version = libbpf_version()
    if version is None:
        return ScxError("libbpf.so.1 is missing", libbpf.INSTALL)
    if version < minimum:
        return ScxError(
            "libbpf {}.{} is too old: this needs {}.{} or later".format(*version, *minimum),
            "On Debian 12, run `apt install -t bookworm-backports libbpf1`. "
            "Elsewhere, put a newer libbpf.so.1 on LD_LIBRARY_PATH.",
        )
    return None


def check_btf() -> ScxError | None:
    if KERNEL_BTF.exists():
        return None
    return ScxError(
        f"this kernel does not describe its types: {KERNEL_BTF} is missing",
        "Boot a kernel built with CONFIG_DEBUG_INFO_BTF=y.",
    )


def check_bpffs() -> ScxError | None:
    mounts = (line.split() for line in read_attribute(PROC_SELF / "mounts").split("\n"))
    on_top = [fields for fields in mounts if fields[1:2] == [str(BPFFS)]][-1:]
    if not on_top or on_top[0][2] != "bpf":
        return ScxError(f"bpffs is not mounted on {BPFFS}", f"Run `mount -t bpf bpf {BPFFS}`.")
    if "ro" in on_top[0][3].split(","):
        return ScxError(f"{BPFFS} is read-only", f"Run `mount -o remount,rw {BPFFS}`.")
    return None


def check_isolcpus() -> ScxError | None:
    if isolated := read_cpu_list(ISOLATED):
        return ScxError(
            f"sched_ext cannot run while isolcpus= isolates CPUs ({format_cpu_list(isolated)})",
            "Boot without isolcpus=. A cpuset partition or a class's CPU set can keep CPUs apart.",
        )
    return None


def running_scheduler() -> str | None:
    """The name in the ops of the sched_ext scheduler that is attached, ours or not."""
    if read_attribute(SCHED_EXT / "state") in ("enabling", "enabled"):
        return read_attribute(SCHED_EXT / "root/ops") or "unknown"
    return None


def another_scheduler(name: str) -> ScxError:
    return ScxError(
        f"another sched_ext scheduler is running: {name}",
        "It was left running. Stop it (often `systemctl stop scx scx_loader`), then try again.",
    )


def make_run_folder() -> None:
    """Every user may read it, whatever the umask."""
    RUN.mkdir(exist_ok=True)
    if RUN.stat().st_mode & 0o055 != 0o055:
        RUN.chmod(0o755)


def require_tracing() -> None:
    if problem := check_privileges() or check_libbpf(LIBBPF_FOR_TRACING) or check_btf():
        raise problem


def require_scheduling() -> None:
    problem = check_sched_ext() or check_privileges() or check_libbpf() or check_btf()
    if problem := problem or check_bpffs() or check_isolcpus():
        raise problem
