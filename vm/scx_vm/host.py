"""What the harness needs from the host: its architecture, its tools and a cache."""

import contextlib
import fcntl
import os
import platform
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from scx_policies.errors import ScxError

_DEBIAN_ARCH = {"x86_64": "amd64", "aarch64": "arm64"}
_KVM_CREATE_VM = 0xAE01


def arch() -> str:
    """The host's architecture as Debian names it. The guest runs the host's own programs."""
    if platform.machine() not in _DEBIAN_ARCH:
        raise ScxError(f"guests run on x86-64 and arm64 hosts, not on {platform.machine()}")
    return _DEBIAN_ARCH[platform.machine()]


def which(program: str) -> str | None:
    return shutil.which(program) or shutil.which(program, path="/usr/sbin:/sbin")


def require(program: str, package: str) -> str:
    if found := which(program):
        return found
    raise ScxError(f"{program} is not installed", f"Install it: sudo apt-get install {package}")


def output_of(*command: str | Path, fix: str = "", cwd: Path | None = None) -> str:
    done = subprocess.run(
        command, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
    )
    if done.returncode:
        complaint = "\n".join(done.stderr.strip().splitlines()[-10:])
        raise ScxError(f"{Path(command[0]).name} failed:\n{complaint}", fix)
    return done.stdout


def kvm_works() -> bool:
    """/dev/kvm can exist on a CPU that cannot virtualise."""
    if arch() == "amd64" and not re.search(r"\b(vmx|svm)\b", Path("/proc/cpuinfo").read_text()):
        return False
    try:
        with open("/dev/kvm", "r+b", buffering=0) as kvm:
            os.close(fcntl.ioctl(kvm, _KVM_CREATE_VM))
    except OSError:
        return False
    return True


def progress(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def version_key(text: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", text)]


def cache_dir() -> Path:
    if chosen := os.environ.get("SCX_VM_CACHE"):
        return Path(chosen).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "scx-vm"


@contextlib.contextmanager
def cache_lock() -> Iterator[Path]:
    """Become the cache's only writer. Yields an empty folder to prepare an entry in.

    Entries appear by renaming, so readers need no lock.
    """
    try:
        cache_dir().mkdir(parents=True, exist_ok=True)
        lock = (cache_dir() / "lock").open("w")
    except OSError as error:
        raise ScxError(
            f"cannot write to the cache {cache_dir()}: {error.strerror}",
            "Set SCX_VM_CACHE to a folder of your own.",
        ) from None
    with lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        scratch = cache_dir() / "scratch"
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.mkdir()
        try:
            yield scratch
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
