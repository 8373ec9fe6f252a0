"""Kernels in the cache: one folder each, holding `image`, `config` and perhaps `modules`."""

import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from scx_policies.errors import UsageError
from scx_vm import host
from scx_vm.image import Kernel, elf_inside

_LAYOUT = "kernels-v1"


@dataclass(frozen=True)
class CachedKernel:
    name: str
    sched_ext: bool
    size_bytes: int
    path: Path


def folder(name: str) -> Path:
    return host.cache_dir() / _LAYOUT / name


def names() -> list[str]:
    """Oldest release first."""
    return sorted((path.name for path in folder("").glob("*")), key=host.version_key)


def load(name: str) -> Kernel:
    def optional(part: str) -> Path | None:
        return folder(name) / part if (folder(name) / part).exists() else None

    release = name.partition("@")[0]
    return Kernel(release, folder(name) / "image", *map(optional, ["config", "modules", "symbols"]))


def matching(wanted: str) -> list[str]:
    """The entry of that name, else the releases that it begins. `6.1` does not match 6.18."""
    if wanted in names():
        return [wanted]
    # An entry named RELEASE@DIGEST came from somebody's own package and stands for no series.
    return [name for name in names() if "@" not in name and in_series(name, wanted)]


def in_series(release: str, series: str) -> bool:
    return release.startswith(series) and not release[len(series) :][:1].isdigit()


def add(name: str, kernel: Kernel, scratch: Path) -> Kernel:
    """Copy `kernel` into the cache, moving its modules. The caller holds the cache's lock."""
    entry = scratch / "entry"
    entry.mkdir()
    image = kernel.image.read_bytes()
    (entry / "image").write_bytes((kernel.setting("PVH") == "y" and elf_inside(image)) or image)
    for part, source in {"config": kernel.config, "symbols": kernel.symbols}.items():
        if source:
            shutil.copy(source, entry / part)
    if kernel.modules:
        _index_modules(kernel.modules.rename(entry / "modules"), kernel.release, scratch)
    folder("").mkdir(exist_ok=True)
    if folder(name).exists():
        folder(name).rename(scratch / "replaced")
    entry.rename(folder(name))
    return load(name)


def _index_modules(modules: Path, release: str, scratch: Path) -> None:
    """Let modprobe work in the guest. Booting does not need it."""
    if depmod := host.which("depmod"):
        (scratch / "lib/modules").mkdir(parents=True)
        (scratch / "lib/modules" / release).symlink_to(modules)
        subprocess.run([depmod, "-b", scratch, release], capture_output=True)


def cached_kernels() -> list[CachedKernel]:
    return [
        CachedKernel(
            name,
            load(name).has_sched_ext,
            sum(path.lstat().st_size for path in folder(name).rglob("*")),
            folder(name),
        )
        for name in names()
    ]


def remove(wanted: list[str]) -> list[str]:
    """Remove kernels by name or series, and return their names."""
    with host.cache_lock() as scratch:
        for each in wanted:
            if not matching(each):
                raise UsageError(f"no kernel {each} is cached", "See `scxctl vm kernels`.")
        removed = list(dict.fromkeys(name for each in wanted for name in matching(each)))
        for name in removed:
            folder(name).rename(scratch / name)
    return removed


def superseded() -> list[str]:
    """Older point releases and unpacked packages. What was built here took too long to lose."""
    series = {".".join(map(str, host.version_key(name)[:2])) for name in names()}
    selected = {best(each) for each in series}
    return [name for name in names() if name not in selected and not load(name).symbols]


def best(wanted: str) -> str | None:
    """The newest match, preferring those with sched_ext, then Debian's to those built here."""
    ranked = sorted(matching(wanted), key=lambda n: (load(n).has_sched_ext, not load(n).symbols))
    return ranked[-1] if ranked else None
