"""Build a small sched_ext kernel from a source tree."""

import contextlib
import dataclasses
import os
import re
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from scx_policies.errors import ScxError, UsageError
from scx_vm import debian, host, kernels, store
from scx_vm.image import BOOT_DRIVERS, Kernel

FRAGMENT = Path(__file__).with_name("sched_ext.config")
_TOOLS = {"make": "make", "gcc": "gcc", "flex": "flex", "bison": "bison", "bc": "bc"}
_HEADERS_FIX = "If a header is missing: sudo apt-get install libelf-dev libssl-dev"


def build(
    source: Path,
    folder: Path | None = None,
    fragments: tuple[Path, ...] = (),
    jobs: int | None = None,
) -> Kernel:
    """Build in `folder`, which keeps its objects for next time, and add the kernel to the cache."""
    source = source.resolve()
    if not (source / "Kconfig").exists() or not (source / "kernel/sched").is_dir():
        raise UsageError(f"{source} is not a kernel source tree", "Unpack one and name its top.")
    if not any((source / "kernel/sched").glob("ext*")):
        raise UsageError(f"{source} has no sched_ext", "Use Linux 6.12 or later.")
    check_pahole(source)
    for program, package in _TOOLS.items():
        host.require(program, package)

    folder = (folder or source / kernels.BUILD_FOLDER).resolve()
    folder.mkdir(parents=True, exist_ok=True)
    wanted = folder / "wanted.config"
    wanted.write_text("\n".join(settings(path) for path in (FRAGMENT, *fragments)) + "\n")
    make: list[str | Path] = ["make", "-C", source, f"O={folder}"]
    host.output_of(*make, f"KCONFIG_ALLCONFIG={wanted}", "allnoconfig")
    _check_config(Kernel("", folder, folder / ".config"))

    host.progress(f"Building in {folder}")
    target = Path(kernels.TREE_IMAGES[host.arch()]).name
    if subprocess.call([*make, f"-j{jobs or len(os.sched_getaffinity(0))}", target], stdout=2):
        raise ScxError("the kernel did not build; make's messages are above", _HEADERS_FIX)
    kernel = dataclasses.replace(kernels.from_tree(folder), modules=None)
    with host.cache_lock() as scratch:
        return store.add(kernel.release, kernel, scratch)


@contextlib.contextmanager
def source_tree(source: Path, mirror: str | None) -> Iterator[Path]:
    """The tree itself; for a series, Debian's source in a temporary folder."""
    if source.exists() or not re.fullmatch(r"\d+\.\d+", str(source)):
        yield source
        return
    name = f"linux-source-{source}"
    with tempfile.TemporaryDirectory(prefix="scx-vm-", dir="/var/tmp") as temporary:
        scratch = Path(temporary)
        archives = (debian.Archive(suite, scratch, mirror) for suite in debian.KERNEL_SUITES)
        archive = next((each for each in archives if name in each.names(name)), None)
        if archive is None:
            raise UsageError(f"Debian has no {name}", "Give the path of a source tree.")
        debian.unpack(archive.download(name)[0], scratch)
        host.progress(f"Unpacking {name}")
        host.output_of("tar", "-xf", scratch / f"usr/src/{name}.tar.xz", "-C", scratch)
        yield scratch / name


def settings(fragment: Path) -> str:
    """Kconfig would skip, without a word, a line that starts with a BOM or a space."""
    lines = [line.strip() for line in fragment.read_text("utf-8-sig", "replace").splitlines()]
    for number, line in enumerate(lines, 1):
        if not re.fullmatch(r"|#.*|CONFIG_\w+=\S.*", line):
            raise UsageError(
                f"{fragment}:{number}: not a kernel setting", "Write it as CONFIG_NAME=y."
            )
    return "\n".join(lines)


def check_pahole(source: Path) -> None:
    """With an old pahole the kernel builds and boots, but no scheduler loads."""
    found = host.output_of(host.require("pahole", "pahole"), "--version").strip()
    needed = _pahole_needed(source)
    if host.version_key(found) < host.version_key(needed):
        raise ScxError(
            f"this kernel needs pahole {needed} or later, and this host has {found.lstrip('v')}",
            "Put a newer one first on PATH. Debian 12 has one in bookworm-backports.",
        )


def _pahole_needed(source: Path) -> str:
    def text(name: str) -> str:
        return (source / name).read_text(errors="replace") if (source / name).exists() else ""

    # Kfuncs with implicit arguments are found through tags that pahole writes since 1.26.
    floors = ["1.26" if "KF_IMPLICIT_ARGS" in text("include/linux/btf.h") else "1.22"]
    floors += re.findall(r"^pahole +(\d+\.\d+)", text("Documentation/process/changes.rst"), re.M)
    return max(floors, key=host.version_key)


def _check_config(kernel: Kernel) -> None:
    essential = ["SCHED_CLASS_EXT", *BOOT_DRIVERS]
    if lacking := [f"CONFIG_{name}" for name in essential if kernel.setting(name) != "y"]:
        raise ScxError(
            f"the configuration came out without {', '.join(lacking)} built in",
            "Look up what they depend on in this tree, and add that with --config FILE.",
        )
