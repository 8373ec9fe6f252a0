"""Which threads a measurement covers."""

import os
from collections.abc import Collection
from dataclasses import dataclass

from pyctl import cgroups, processes
from scx_policies.errors import ScxError, UsageError
from scx_policies.policy import globs, values

MAX_PIDS = 1024
_ROOT_CGROUP = 1
_HOST_PID_NAMESPACE = 0xEFFFFFFC  # the kernel fixes this inode number


@dataclass(frozen=True)
class Scope:
    """A thread must pass both filters. An empty one passes all."""

    pids: frozenset[int] = frozenset()
    patterns: tuple[str, ...] = ()

    @classmethod
    def of(cls, pids: Collection[int], cgroup_globs: Collection[str]) -> "Scope":
        if len(pids) > MAX_PIDS:
            raise UsageError(f"more than {MAX_PIDS} pids", "Select them by cgroup instead.")
        given = [cgroup_globs] if isinstance(cgroup_globs, str) else cgroup_globs
        try:
            patterns = tuple(map(values.cgroup_pattern, given))
        except values.Invalid as error:
            raise UsageError(error.cause, error.fix) from None
        return cls(frozenset(map(_process_of, pids)), patterns)

    def covers_cgroup(self, path: str) -> bool:
        matches = (globs.cgroup_matches(f"{pattern}/**", path) for pattern in self.patterns)
        return not self.patterns or any(matches)

    def covers_process(self, pid: int) -> bool:
        listed = not self.pids or pid in self.pids
        return listed and self.covers_cgroup(cgroups.cgroup_of(pid) or "/")


def _process_of(pid: int) -> int:
    """A thread's id stands for its process."""
    if process := processes.status_of(pid).get("Tgid"):
        return int(process)
    raise ScxError(f"there is no process {pid}", "Find the pid with `scxctl ps`.")


def in_pid_namespace() -> bool:
    return os.stat("/proc/self/ns/pid").st_ino != _HOST_PID_NAMESPACE


class CgroupPaths:
    """Paths by cgroup id. The tree is walked again only when a new id turns up."""

    def __init__(self, tree: cgroups.CgroupTree | None) -> None:
        self._tree = tree
        self._paths = self._walk()

    def resolve(self, ids: Collection[int]) -> dict[int, str | None]:
        """None for a cgroup that came and went between two walks, or that we cannot see."""
        if any(cgroup_id not in self._paths for cgroup_id in ids):
            self._paths = {known: self._paths.get(known) for known in ids} | self._walk()
        return self._paths

    def _walk(self) -> dict[int, str | None]:
        if not self._tree:
            return {_ROOT_CGROUP: "/"}
        return {found.id: found.path for found in self._tree.walk()}
