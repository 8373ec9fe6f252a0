"""The cgroups that hold a benchmark's processes, to freeze, count and end them as groups.

scxctl-bench/tenant/job          shares the CPU thread by thread with the neighbours
scxctl-bench/tenant/neighbours
scxctl-bench/impostors           a sibling of `tenant`, with the same weight
"""

import contextlib
import os
import subprocess
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

from pyctl.cgroups import CgroupTree, require_tree
from scx_policies.errors import ScxError
from scx_vm.host import require

TOP = "/scxctl-bench"
TENANT = f"{TOP}/tenant"
JOB, NEIGHBOURS, IMPOSTORS = GROUPS = (f"{TENANT}/job", f"{TENANT}/neighbours", f"{TOP}/impostors")
_EXIT_PATIENCE = 120


class Arena:
    def __init__(self, tree: CgroupTree, cpus: Collection[int]) -> None:
        self.cpus = cpus
        self._tree = tree
        self._children: list[subprocess.Popen[bytes]] = []

    def start(
        self,
        group: str,
        command: Sequence[str | Path],
        stdout: IO[Any] | int,
        stderr: IO[Any] | None = None,
        env: Mapping[str, str] | None = None,
    ) -> subprocess.Popen[bytes]:
        def enter() -> None:
            self._write(group, "cgroup.procs", "0")
            os.sched_setaffinity(0, self.cpus)

        child = subprocess.Popen(
            [require("setpriv", "util-linux"), "--pdeathsig", "KILL", *command],
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=stderr,
            env=env,
            preexec_fn=enter,
            process_group=0,  # Ctrl-C is for us to handle
        )
        self._children.append(child)
        return child

    def run_only(self, *groups: str) -> None:
        """Thaw these groups and freeze the others."""
        for group in GROUPS:
            self._write(group, "cgroup.freeze", "0" if group in groups else "1")

    def threads(self, group: str) -> list[int]:
        return list(map(int, (self._tree.directory(group) / "cgroup.threads").read_text().split()))

    def cpu_seconds(self, group: str) -> float:
        return self._tree.cpu_stat(group)["usage_usec"] / 1e6

    def clear(self) -> None:
        """End every process in the arena, also one that a killed run left, and remove it."""
        top = self._tree.directory(TOP)
        if not top.exists():
            return
        self._write(TOP, "cgroup.kill", "1")
        deadline = time.monotonic() + _EXIT_PATIENCE
        while "populated 1" in (top / "cgroup.events").read_text():
            if time.monotonic() > deadline:
                raise ScxError(f"the processes in {top} do not end", "Look at their state with ps.")
            time.sleep(0.02)
        while self._children:
            self._children.pop().communicate()
        for cgroup in reversed(list(self._tree.walk(TOP))):
            self._tree.directory(cgroup.path).rmdir()

    @contextlib.contextmanager
    def weights(self) -> Iterator[None]:
        """Make the kernel share the CPU between the tenant and the impostors as groups."""
        was_on = "cpu" in (self._tree.mount / "cgroup.subtree_control").read_text().split()
        for path in ("/", TOP):
            self._write(path, "cgroup.subtree_control", "+cpu")
        try:
            yield
        finally:
            with contextlib.suppress(OSError):  # somebody else has come to depend on it
                for path in (TOP,) if was_on else (TOP, "/"):
                    self._write(path, "cgroup.subtree_control", "-cpu")

    def _write(self, path: str, file: str, value: str) -> None:
        (self._tree.directory(path) / file).write_text(value)


@contextlib.contextmanager
def opened(cpus: Collection[int]) -> Iterator[Arena]:
    tree = require_tree()
    arena = Arena(tree, cpus)
    arena.clear()
    try:
        try:
            for group in GROUPS:
                tree.directory(group).mkdir(parents=True)
        except OSError as error:
            raise ScxError(
                f"cannot make a cgroup under {tree.mount}: {error.strerror}",
                "Run it as root outside a container, or add --vm.",
            ) from None
        yield arena
    finally:
        arena.clear()
