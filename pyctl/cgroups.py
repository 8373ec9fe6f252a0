"""Read the cgroup v2 tree. A cgroup's `path` starts with `/` at the root of the mount."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from scx_policies.errors import ScxError
from scx_policies.topology import read_attribute

PROC = Path("/proc")
DEFAULT_WEIGHT = 100


@dataclass(frozen=True)
class Cgroup:
    id: int  # the directory's inode number, which is the id that BPF programs see
    path: str  # decoded like any file name: pass it through `printable` to show it


@dataclass(frozen=True)
class CpuLimit:
    """`cpu.max` of the cgroup at `path`."""

    path: str
    quota_us: int
    period_us: int

    @property
    def cpus(self) -> float:
        return self.quota_us / self.period_us


@dataclass(frozen=True)
class CgroupTree:
    """A cgroup that vanishes while it is read looks like one with no settings."""

    mount: Path

    def directory(self, path: str) -> Path:
        return self.mount / path.lstrip("/")

    def walk(self, top: str = "/") -> Iterator[Cgroup]:
        """`top` and every cgroup under it, parents first."""
        pending = [top]
        while pending:
            path = pending.pop()
            try:
                yield Cgroup(self.directory(path).stat().st_ino, path)
                with os.scandir(self.directory(path)) as entries:
                    names = [entry.name for entry in entries if entry.is_dir(follow_symlinks=False)]
            except OSError:
                continue
            pending += [f"{path.rstrip('/')}/{name}" for name in sorted(names, reverse=True)]

    def limit(self, path: str) -> CpuLimit | None:
        """The limit set on this very cgroup."""
        quota, _, period = read_attribute(self.directory(path) / "cpu.max").partition(" ")
        return CpuLimit(path, int(quota), int(period)) if quota.isdigit() else None

    def limits_over(self, path: str) -> list[CpuLimit]:
        """The limits on this cgroup and its ancestors, innermost first."""
        lineage = [path, *map(str, PurePosixPath(path).parents)]
        return [limit for ancestor in lineage if (limit := self.limit(ancestor))]

    def effective_limit(self, path: str) -> CpuLimit | None:
        return min(self.limits_over(path), key=lambda limit: limit.cpus, default=None)

    def all_limits(self) -> list[CpuLimit]:
        return [limit for cgroup in self.walk() if (limit := self.limit(cgroup.path))]

    def weight(self, path: str) -> int:
        return int(read_attribute(self.directory(path) / "cpu.weight") or DEFAULT_WEIGHT)

    def cpu_stat(self, path: str) -> dict[str, int]:
        """`usage_usec`, `nr_throttled` and so on. Throttling is not counted under sched_ext."""
        lines = read_attribute(self.directory(path) / "cpu.stat").splitlines()
        return {key: int(value) for key, value in map(str.split, lines)}


def find_tree(proc: Path = PROC) -> CgroupTree | None:
    """The cgroup v2 mount that shows the most of the tree, or None if there is none."""
    mounts = []
    for line in _lines(proc / "self/mountinfo"):
        fields, _, filesystem = line.partition(b" - ")
        if filesystem.startswith(b"cgroup2 "):
            root, mount_point = fields.split(b" ")[3:5]
            mounts.append((root != b"/", mount_point != b"/sys/fs/cgroup", mount_point))
    if not mounts:
        return None
    unescaped = re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), min(mounts)[2])
    return CgroupTree(Path(os.fsdecode(unescaped)))


def require_tree(proc: Path = PROC) -> CgroupTree:
    if tree := find_tree(proc):
        return tree
    raise ScxError(
        "cgroup v2 is not mounted",
        "Boot with systemd.unified_cgroup_hierarchy=1, "
        "or run `mount -t cgroup2 none /sys/fs/cgroup`.",
    )


def cgroup_of(pid: int, proc: Path = PROC) -> str | None:
    """The cgroup of a process or thread; None if it has gone or the host has only cgroup v1."""
    for line in _lines(proc / f"{pid}/cgroup"):
        if line.startswith(b"0::"):
            return os.fsdecode(line[3:].removesuffix(b" (deleted)"))
    return None


def _lines(path: Path) -> list[bytes]:
    try:
        return path.read_bytes().split(b"\n")
    except OSError:
        return []
