"""Turn what a user names (a series, an image, a package or a build tree) into a kernel."""

import hashlib
import os
import re
from pathlib import Path

from scx_policies.errors import ScxError, UsageError
from scx_vm import debian, host, store
from scx_vm.image import Kernel, release_of

DEFAULT_SERIES = "6.18"
BUILD_FOLDER = "scx-vm-build"  # where `build` works, inside a source tree
TREE_IMAGES = {"amd64": "arch/x86/boot/bzImage", "arm64": "arch/arm64/boot/Image"}
_BOOT = Path("/boot")
# Most of a distribution's modules drive hardware that no guest has.
_HARDWARE = "gpu media iio staging usb hid input infiniband scsi hwmon platform comedi net/*/*"
_UNUSED = ("*/kernel/sound", *(f"*/kernel/drivers/{name}" for name in _HARDWARE.split()))


def find_kernel(wanted: str | Path | None = None, mirror: str | None = None) -> Kernel:
    """With nothing named: the host's own kernel if it will do, else Debian's default series."""
    if wanted is None:
        return _host_kernel() or find_kernel(DEFAULT_SERIES, mirror)
    if isinstance(wanted, str) and "/" not in wanted:
        if cached := store.best(wanted):
            return store.load(cached)
        if re.fullmatch(r"\d+\.\d+(\.\d+)?", wanted):
            return _download(wanted, mirror)
    path = Path(wanted).absolute()
    if path.is_dir() and wanted:
        return from_tree(path)
    if not path.is_file():
        raise UsageError(
            f"there is no kernel {str(wanted)!r}",
            f"Name a series such as {DEFAULT_SERIES}, an image, a .deb or a build tree.",
        )
    return _from_package(path) if path.suffix == ".deb" else _from_image(path)


def from_tree(tree: Path) -> Kernel:
    if (tree / BUILD_FOLDER).is_dir():
        tree /= BUILD_FOLDER
    image, release = tree / TREE_IMAGES[host.arch()], tree / "include/config/kernel.release"
    if not (image.exists() and release.exists()):
        raise UsageError(
            f"{tree} holds no built kernel", f"Build one with `scxctl vm build {tree}`."
        )
    config, symbols = _first(tree / ".config"), _first(tree / "vmlinux")
    return Kernel(release.read_text().strip(), image, config, tree, symbols)


def _from_image(image: Path) -> Kernel:
    for tree in image.resolve().parents:
        if (
            image.resolve() in (tree / TREE_IMAGES[host.arch()], tree / "vmlinux")
            and (tree / "include/config/kernel.release").exists()
        ):
            return from_tree(tree)
    release = release_of(image)
    # Look where packages put things: /boot beside /lib/modules, or all in the modules' folder.
    root = image.parent.parent
    modules = _first(
        root / "lib/modules" / release, root / "usr/lib/modules" / release, root / release
    )
    config = _first(image.with_name(f"config-{release}"), image.with_name("config"))
    return Kernel(release, image, config, modules)


def _host_kernel() -> Kernel | None:
    image = _BOOT / f"vmlinuz-{os.uname().release}"
    try:
        kernel = _from_image(image)
        kernel.boot_modules()
    except (OSError, ScxError):
        return None
    return kernel if kernel.has_sched_ext else None


def _from_package(package: Path) -> Kernel:
    # Since 6.19 Debian splits a kernel over several packages; take those that lie beside it.
    parts = {package}
    if split := re.fullmatch(r"linux-(?:image|binary|modules)(?:-unsigned)?-(\d.*)", package.name):
        kinds = ["base", "binary", "binary-unsigned", "modules"]
        parts |= set(
            filter(Path.exists, (package.with_name(f"linux-{k}-{split[1]}") for k in kinds))
        )
    digest = hashlib.sha256()
    for part in sorted(parts):
        digest.update(part.read_bytes())
    suffix = f"@{digest.hexdigest()[:12]}"
    with host.cache_lock() as scratch:
        if cached := [name for name in store.names() if name.endswith(suffix)]:
            return store.load(cached[0])
        return _unpack(sorted(parts), scratch, suffix)


def _download(series: str, mirror: str | None) -> Kernel:
    with host.cache_lock() as scratch:
        if cached := store.best(series):
            return store.load(cached)
        offered: set[str] = set()
        for suite in debian.KERNEL_SUITES:
            archive = debian.Archive(suite, scratch, mirror)
            names = archive.names("linux-")
            if packages := packages_for(series, names):
                return _unpack(archive.download(*packages), scratch)
            offered |= {".".join(release.split(".")[:2]) for release in _releases(names)}
    raise UsageError(
        f"Debian has no kernel {series}",
        f"Choose from {', '.join(sorted(offered, key=host.version_key))}, or give a path.",
    )


def packages_for(series: str, names: list[str]) -> list[str]:
    """The packages that make up the newest complete release of a series."""
    for release in sorted(_releases(names), key=host.version_key, reverse=True):
        if not store.in_series(release, series):
            continue
        if f"linux-modules-{release}" not in names:
            kinds = ["image"] if f"linux-binary-{release}" not in names else ["image", "binary"]
        elif f"linux-binary-{release}" in names:
            kinds = ["binary", "modules"]
        else:
            kinds = ["binary-unsigned", "modules"]
        packages = [f"linux-{kind}-{release}" for kind in kinds]
        if set(packages) <= set(names):
            settings = f"linux-base-{release}"  # holds the configuration in recent releases
            return packages + [settings] * (settings in names)
    return []


def _releases(names: list[str]) -> set[str]:
    """Of the generic flavour only: the cloud flavour has no 9p."""
    pattern = rf"linux-(?:image|modules)-(\d+\.\d+\.\d+(?:\+deb\d+|-\d+)-{host.arch()})"
    return {found[1] for name in names if (found := re.fullmatch(pattern, name))}


def _unpack(packages: list[Path], scratch: Path, suffix: str = "") -> Kernel:
    host.progress(f"Unpacking into {host.cache_dir()}")
    root = scratch / "files"
    for package in packages:
        debian.unpack(package, root, _UNUSED)
    image = _first(*root.glob("boot/vmlinuz-*"), *root.glob("usr/lib/modules/*/vmlinuz*"))
    if image is None:
        raise UsageError(
            f"{packages[0].name} holds no kernel image",
            "Give a linux-image package, with its linux-base, -binary and -modules beside it.",
        )
    in_boot = image.parent.name == "boot"
    release = image.name.removeprefix("vmlinuz-") if in_boot else image.parent.name
    modules = _first(root / "usr/lib/modules" / release, root / "lib/modules" / release)
    config = _first(root / f"boot/config-{release}", image.with_name("config"))
    kernel = Kernel(release, image, config, modules)
    kernel.boot_modules()  # keep nothing that cannot boot
    if kernel.setting("SCHED_CLASS_EXT") == "n":
        host.progress(f"Note: {release} has no sched_ext; `scxctl vm build` makes one that does")
    return store.add(release + suffix, kernel, scratch)


def _first(*paths: Path) -> Path | None:
    return next((path for path in paths if path.exists()), None)
