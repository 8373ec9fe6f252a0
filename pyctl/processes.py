"""Read processes and threads from /proc. One that has gone, or is hidden, reads as empty."""

import os
import stat
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from pyctl.cgroups import PROC
from scx_policies.text import decode_name
from scx_policies.topology import numbered_in, read_facts

_PF_FORKNOEXEC = 0x40
_PF_KTHREAD = 0x200000


@dataclass(frozen=True)
class Thread:
    tid: int
    pid: int
    comm: str
    state: str  # R, S, D, T, Z and so on
    parent: int  # the parent process
    started: int  # in clock ticks since boot
    forked: bool  # it has not called exec since it was made
    kernel: bool


def read_thread(pid: int, tid: int, proc: Path = PROC) -> Thread | None:
    head, _, tail = _read(proc / f"{pid}/task/{tid}/stat").rpartition(b") ")
    fields = tail.split()
    if len(fields) < 20:
        return None
    comm, flags = decode_name(head.partition(b"(")[2]), int(fields[6])
    state, parent, started = fields[0].decode(), int(fields[1]), int(fields[19])
    forked, kernel = bool(flags & _PF_FORKNOEXEC), bool(flags & _PF_KTHREAD)
    return Thread(tid, pid, comm, state, parent, started, forked, kernel)


def threads_of(pid: int, proc: Path = PROC) -> list[Thread]:
    """A process's threads, oldest first."""
    threads = (read_thread(pid, tid, proc) for tid in numbered_in(proc / f"{pid}/task"))
    return sorted(filter(None, threads), key=lambda thread: (thread.tid != pid, thread.started))


def status_of(tid: int, proc: Path = PROC) -> dict[str, str]:
    """The lines of /proc/TID/status."""
    return read_facts(proc / f"{tid}/status")


def environment_of(pid: int, proc: Path = PROC) -> dict[str, str]:
    """The environment that a process was started with."""
    entries = (os.fsdecode(entry) for entry in _read(proc / f"{pid}/environ").split(b"\0"))
    return {name: value for name, _, value in (e.partition("=") for e in entries) if name}


def command_of(pid: int, proc: Path = PROC) -> list[str]:
    return [os.fsdecode(word) for word in _read(proc / f"{pid}/cmdline").split(b"\0") if word]


def mapped_files(pid: int, proc: Path = PROC, *, code_only: bool = False) -> dict[str, range]:
    """The files that a process has mapped, each with the addresses of its first mapping."""
    files: dict[bytes, bytes] = {}
    code = set()
    for line in _read(proc / f"{pid}/maps").split(b"\n"):
        fields = line.split(None, 5)
        if len(fields) == 6 and fields[5].startswith(b"/"):
            addresses, permissions, offset, _, _, path = fields
            if int(offset, 16) == 0:
                files.setdefault(path, addresses)
            if b"x" in permissions:
                code.add(path)
    return {
        os.fsdecode(path): range(*(int(address, 16) for address in addresses.split(b"-")))
        for path, addresses in files.items()
        if path in code or not code_only
    }


def open_regular(path: str, target: str | None = None) -> BinaryIO:
    """Open a job's file through a link in /proc, which must lead to `target` if that is given.

    Anything but a regular file is refused unopened: a pipe could block, and a device could act.
    """
    handle = os.open(path, os.O_PATH)
    try:
        held = f"/proc/self/fd/{handle}"
        if target not in (None, os.readlink(held)) or not stat.S_ISREG(os.fstat(handle).st_mode):
            raise FileNotFoundError(path)
        return open(os.open(held, os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0)
    finally:
        os.close(handle)


class ProcessTree:
    """Who descends from whom, as of now. A process is given as its main thread."""

    def __init__(self, proc: Path = PROC) -> None:
        found = (read_thread(pid, pid, proc) for pid in numbered_in(proc))
        self.processes = {process.pid: process for process in found if process}
        self._children: dict[int, list[Thread]] = defaultdict(list)
        for process in self.processes.values():
            self._children[process.parent].append(process)

    def family(self, pid: int) -> list[Thread]:
        """`pid` and its descendants, parents first."""
        members = [self.processes[pid]] if pid in self.processes else []
        for member in members:
            members += [child for child in self._children[member.pid] if child.pid != pid]
        return members

    def ancestors(self, pid: int) -> Iterator[Thread]:
        """The parent of `pid`, then its parent, and so on."""
        seen = set()  # a pid that was reused during the scan could close a loop
        while pid in self.processes and pid not in seen:
            seen.add(pid)
            pid = self.processes[pid].parent
            if pid in self.processes:
                yield self.processes[pid]


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError:
        return b""
