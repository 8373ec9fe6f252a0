"""A small root file system with Debian 13's Python 3.13, to run as a container."""

import subprocess
from pathlib import Path

from scx_vm import debian, host

PACKAGES = (
    *("python3.13-minimal", "libpython3.13-minimal", "libpython3.13-stdlib"),
    *("libc6", "libexpat1", "libffi8", "zlib1g"),
)
ROOT = host.cache_dir() / "python3.13-root"
CHECKOUT = Path(__file__).parents[2]
JOBS = "tests/support/trainers.py"


def fetch():
    """Call this on the host: a guest has no network."""
    with host.cache_lock() as scratch:
        if ROOT.exists():
            return
        root = scratch / "root"
        for package in debian.Archive("trixie", scratch).download(*PACKAGES):
            debian.unpack(package, root)
        for folder in ("lib", "lib64"):
            (root / folder).symlink_to(f"usr/{folder}")
        (root / "job").mkdir()
        root.rename(ROOT)
    # Compiling is slow in a guest, so import the jobs once here.
    libraries = next((ROOT / "usr/lib").glob("*-linux-gnu"))
    python = [
        *libraries.glob("ld-linux*"),
        "--library-path",
        libraries,
        ROOT / "usr/bin/python3.13",
    ]
    environment = {"PYTHONHOME": ROOT / "usr", "PYTHONPATH": CHECKOUT}
    subprocess.run([*python, CHECKOUT / JOBS], env=environment, input=b"", check=True)


def in_container(job):
    """A command line that runs one of the jobs there, in new pid, mount and time namespaces."""
    script = (
        'mount --bind "$1" "$0/job" && shift && '
        'PYTHONPATH=/job exec /usr/sbin/chroot "$0" /usr/bin/python3.13 "$@"'
    )
    namespaces = ["--pid", "--mount", "--time", "--monotonic=100000", "--fork", "--kill-child"]
    return ["unshare", *namespaces, "sh", "-c", script, ROOT, CHECKOUT, f"/job/{JOBS}", job]
