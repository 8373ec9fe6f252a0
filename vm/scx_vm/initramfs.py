"""The archive that a guest boots from: busybox, a few modules, two scripts and the job."""

import os
import shlex
import shutil
import stat
import struct
import sys
import sysconfig
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from scx_policies.errors import ScxError
from scx_vm import debian, host
from scx_vm.image import Kernel

_SCRIPTS = Path(__file__).with_name("boot")
_OLDEST_LIBBPF = [1, 3]
_PT_INTERP = 3


@dataclass(frozen=True)
class Job:
    command: list[str]
    environment: Mapping[str, str]
    workdir: Path
    output: Path | None
    systemd: bool
    terminal: bool
    end_marker: bytes


def build(kernel: Kernel, job: Job, mirror: str | None) -> bytes:
    folders = ["dev", "proc", "modules", "host", "changes", "new"]
    files = {
        "init": (_SCRIPTS / "init.sh").read_bytes(),
        "supervise.sh": (_SCRIPTS / "supervise.sh").read_bytes(),
        "scx-vm.service": (_SCRIPTS / "scx-vm.service").read_bytes(),
        "job": os.fsencode(_job_script(kernel, job, mirror)),
        "busybox": _busybox(mirror),
        **{f"modules/{n:02}.ko": module for n, module in enumerate(kernel.boot_modules())},
    }
    return b"".join(
        [
            *(_cpio_entry(name, stat.S_IFDIR | 0o755) for name in folders),
            _cpio_entry("dev/console", stat.S_IFCHR | 0o600, device=(5, 1)),
            # busybox finds its applets through this path until the real /proc covers it.
            _cpio_entry("proc/self", stat.S_IFDIR | 0o755),
            _cpio_entry("proc/self/exe", stat.S_IFLNK | 0o777, b"/busybox"),
            *(_cpio_entry(name, stat.S_IFREG | 0o755, data) for name, data in files.items()),
            _cpio_entry("TRAILER!!!", 0),
        ]
    )


def _cpio_entry(name: str, mode: int, data: bytes = b"", device: tuple[int, int] = (0, 0)) -> bytes:
    fields = [0, mode, 0, 0, 1, 0, len(data), 0, 0, *device, len(name) + 1, 0]
    header = ("070701" + "".join(f"{field:08x}" for field in fields) + name + "\0").encode()
    return header + bytes(-len(header) % 4) + data + bytes(-len(data) % 4)


def _job_script(kernel: Kernel, job: Job, mirror: str | None) -> str:
    environment = dict(job.environment)
    # The guest's bytecode never reaches the host, and compiling it again each time is slow.
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    scxctl = _scxctl()
    environment["PATH"] = _search_path(environment, scxctl)
    system_libbpf = _system_libbpf()
    size = shutil.get_terminal_size()
    settings = {
        "WORKDIR": job.workdir,
        "OUTPUT": job.output,
        "RELEASE": kernel.release,
        "MODULES": kernel.modules,
        "SCXCTL": scxctl,
        "SYSTEM_LIBBPF": system_libbpf,
        "LIBBPF": _newer_libbpf(system_libbpf, mirror),
        "SYSTEMD": job.systemd and _systemd(),
        "TERMINAL": job.terminal and f"rows {size.lines} cols {size.columns}",
        "END": "".join(f"\\{byte:03o}" for byte in job.end_marker),
    }
    variables = [f"{name}={value}" for name, value in environment.items()]
    # env would take a program with `=` in its path for one more variable.
    guard = ["/usr/bin/nice", "-n0"] if "=" in job.command[0] else []
    command = shlex.join(["/usr/bin/env", "-i", "--", *variables, *guard, *job.command])
    lines = [f"{name}={shlex.quote(str(value or ''))}" for name, value in settings.items()]
    return "\n".join([*lines, f'job() {{ exec "$@" {command}; }}', ""])


def _search_path(environment: Mapping[str, str], scxctl: Path | None) -> str:
    """As if our virtual environment were active, unless the user works in another one."""
    path = environment.get("PATH", os.defpath)
    ours, scripts = Path(sys.prefix), sysconfig.get_path("scripts")
    only_a_tool = (ours / "pipx_metadata.json").exists() or (ours / "uv-receipt.toml").exists()
    chosen = {"VIRTUAL_ENV", "CONDA_PREFIX"} & set(environment) or scripts in path.split(":")
    if sys.prefix != sys.base_prefix and not (only_a_tool or chosen):
        path = f"{scripts}:{path}"
    if scxctl and shutil.which("scxctl", path=path) != str(scxctl):
        path = f"/run/scx-vm/bin:{path}"
    # A guest's user is root, whoever started it.
    return path if "/usr/sbin" in path.split(":") else f"{path}:/usr/sbin:/sbin"


def _scxctl() -> Path | None:
    """The one that started this process, else the one installed with this package."""
    candidates = [Path(sys.argv[0]).absolute(), Path(sysconfig.get_path("scripts")) / "scxctl"]
    return next((path for path in candidates if path.name == "scxctl" and path.is_file()), None)


def _system_libbpf() -> Path:
    folders = [f"/usr/lib/{os.uname().machine}-linux-gnu", "/usr/lib64", "/usr/lib"]
    return Path(next(filter(os.path.isdir, folders))) / "libbpf.so.1"


def _newer_libbpf(system: Path, mirror: str | None) -> Path | None:
    if host.version_key(system.resolve().name) >= _OLDEST_LIBBPF:
        return None
    return next(debian.cached_package("libbpf1", "bookworm-backports", mirror).rglob("libbpf.so.1"))


def _systemd() -> str:
    if not os.path.exists("/lib/systemd/systemd"):
        raise ScxError("systemd is not installed", "Install it: sudo apt-get install systemd")
    return "/lib/systemd/systemd"


def _busybox(mirror: str | None) -> bytes:
    """Debian's static build, whose shell runs its applets without a link for each."""
    if os.path.exists("/etc/debian_version") and os.path.exists("/bin/busybox"):
        installed = Path("/bin/busybox").read_bytes()
        if _is_static(installed) and b"(Debian " in installed:
            return installed
    package = debian.cached_package("busybox-static", "bookworm", mirror)
    return next(package.glob("**/bin/busybox")).read_bytes()


def _is_static(elf: bytes) -> bool:
    table, size, count = struct.unpack_from("<Q14xHH", elf, 32)
    kinds = [struct.unpack_from("<I", elf, table + size * index)[0] for index in range(count)]
    return _PT_INTERP not in kinds
