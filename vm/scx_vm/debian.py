"""Fetch Debian packages through apt, signatures checked, without touching the system."""

import os
import re
import subprocess
import sys
from pathlib import Path

from scx_policies.errors import ScxError
from scx_vm import host

KERNEL_SUITES = ["trixie-backports", "trixie", "bookworm"]
_KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")
_MIRROR_FIX = "Check the network, or name a Debian mirror with --mirror URL."


class Archive:
    """One Debian suite, with apt's state kept under `scratch`."""

    def __init__(self, suite: str, scratch: Path, mirror: str | None = None) -> None:
        host.require("apt-get", "apt")
        if not _KEYRING.exists():
            raise ScxError(
                "Debian's signing keys are not installed",
                "Install them: sudo apt-get install debian-archive-keyring",
            )
        mirror = mirror or os.environ.get("SCX_VM_MIRROR") or _apt_mirror()
        if not re.fullmatch(r"[a-z+]+:\S+", mirror):
            raise ScxError(f"the mirror {mirror!r} is not a URL", _MIRROR_FIX)
        self._home = scratch / suite
        (self._home / "lists/partial").mkdir(parents=True)
        sources = self._home / "sources.list"
        sources.write_text(f"deb [arch={host.arch()} signed-by={_KEYRING}] {mirror} {suite} main\n")
        settings = {
            "Dir::Etc::sourcelist": sources,
            "Dir::Etc::sourceparts": "-",
            "Dir::State::Lists": self._home / "lists",
            "Dir::State::status": "/dev/null",
            "Dir::Cache": self._home,
            "Acquire::Languages": "none",
            "Acquire::Retries": 2,
            "APT::Sandbox::User": "root",  # apt's own user cannot enter a private cache
        }
        self._options = [f"-o{name}={value}" for name, value in settings.items()]
        host.progress(f"Reading Debian's {suite} index")
        host.output_of("apt-get", *self._options, "update", "--error-on=any", fix=_MIRROR_FIX)

    def names(self, prefix: str) -> list[str]:
        return host.output_of("apt-cache", *self._options, "pkgnames", prefix).split()

    def download(self, *packages: str) -> list[Path]:
        host.progress(f"Downloading {', '.join(packages)}")
        command = ["apt-get", *self._options, "download", *packages]
        # A terminal gets apt's own progress bar.
        if not sys.stderr.isatty() or subprocess.call(command, cwd=self._home, stdout=2):
            host.output_of(*command, cwd=self._home, fix=_MIRROR_FIX)
        return [next(self._home.glob(f"{package}_*.deb")) for package in packages]


def unpack(package: Path, into: Path, skip: tuple[str, ...] = ()) -> None:
    """Extract a .deb, but for the paths that match a pattern in `skip`."""
    into.mkdir(parents=True, exist_ok=True)
    host.require("dpkg-deb", "dpkg")
    script = 'set -o pipefail; dpkg-deb --fsys-tarfile "$0" | tar -x --no-same-owner "$@"'
    excludes = [f"--exclude={pattern}" for pattern in skip]
    try:
        host.output_of("bash", "-c", script, package, "-C", into, *excludes)
    except ScxError as error:
        reason = error.cause.partition("\n")[2]
        raise ScxError(f"cannot unpack {package.name}:\n{reason}") from None


def cached_package(name: str, suite: str, mirror: str | None) -> Path:
    """The folder that holds the files of a small package."""
    folder = host.cache_dir() / "packages" / name
    if not folder.exists():
        with host.cache_lock() as scratch:
            if not folder.exists():
                [package] = Archive(suite, scratch, mirror).download(name)
                unpack(package, scratch / "files")
                folder.parent.mkdir(exist_ok=True)
                (scratch / "files").rename(folder)
    return folder


def _apt_mirror() -> str:
    # Before apt's first update, only the name of its suite shows that a source is Debian's.
    by_suite = [["--no-release-info", f"Release: {suite}"] for suite in ("bookworm", "trixie")]
    for query in [["Origin: Debian", "Label: Debian"], *by_suite]:
        found = host.output_of("apt-get", "indextargets", "--format", "$(REPO_URI)", *query)
        if found.split():
            return found.split()[0]
    raise ScxError(
        "apt on this host knows no Debian mirror to fetch from",
        "Name one with --mirror URL, or in SCX_VM_MIRROR.",
    )
