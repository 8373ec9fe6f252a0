"""Read from /proc what rules ask about. It needs no privilege."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from pyctl import processes
from pyctl.cgroups import PROC, cgroup_of
from scx_policies.policy.globs import COMM_BYTES
from scx_policies.policy.matcher import Thread
from scx_policies.topology import numbered_in

_WORKQUEUE_NOTE = re.compile(rb"^(kworker/u?\d+:\d+H?)[-+].*")  # /proc appends its latest work


def read_threads(proc: Path = PROC) -> list[Thread]:
    """Every thread. Who inherited a name is told from age, as the kernel's first scan tells it."""
    families = {pid: processes.threads_of(pid, proc) for pid in numbered_in(proc)}
    names = {pid: {thread.comm for thread in threads} for pid, threads in families.items()}
    return [
        thread
        for threads in families.values()
        if threads
        for thread in _describe(threads, names.get(threads[0].parent, set()), proc)
    ]


def _describe(
    threads: list[processes.Thread], parents_names: set[str], proc: Path
) -> Iterator[Thread]:
    main = threads[0]
    program = _program(main.pid, proc)
    taken = {main.comm} & parents_names if main.forked else set()
    for thread in threads:
        uids = processes.status_of(thread.tid, proc).get("Uid", "").split()
        comm = _raw_name(thread, proc)
        if uids and comm is not None:
            yield Thread(
                thread.tid,
                thread.pid,
                comm,
                thread.parent,
                cgroup_of(thread.tid, proc) or "/",
                int(uids[0]),
                thread.kernel,
                inherited=thread.comm in taken,
                forked=thread.forked,
                program=program,
                ended=thread.state in "ZX",
            )
        taken.add(thread.comm)


def _raw_name(thread: processes.Thread, proc: Path) -> bytes | None:
    try:
        name = (proc / f"{thread.pid}/task/{thread.tid}/comm").read_bytes().removesuffix(b"\n")
    except OSError:
        return None
    return (_WORKQUEUE_NOTE.sub(rb"\1", name) if thread.kernel else name)[:COMM_BYTES]


def _program(pid: int, proc: Path) -> str:
    try:
        file = os.stat(proc / f"{pid}/exe")
    except OSError:  # another user's process: its command line is the best sign
        return next(iter(processes.command_of(pid, proc)), "")
    return f"{file.st_dev}:{file.st_ino}"
