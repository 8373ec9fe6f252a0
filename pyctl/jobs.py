"""Find the trainers of a job from outside: its ranks, and each rank's threads by role."""

import os
import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Literal

from pyctl.cgroups import PROC
from pyctl.marks import Marks, read_marks
from pyctl.processes import (
    ProcessTree,
    Thread,
    command_of,
    environment_of,
    mapped_files,
    read_thread,
    status_of,
    threads_of,
)
from scx_policies.errors import ScxError, UsageError
from scx_policies.naming import TRAINER_NAME

WORKER_NAME = "pt_data_worker"
_AUTOGRAD_PREFIX = "pt_autograd_"
_RANK_VARIABLES = ("RANK", "OMPI_COMM_WORLD_RANK", "LOCAL_RANK", "SLURM_PROCID")

Sign = Literal["name", "autograd threads", "data workers", "step marks"]


@dataclass(frozen=True)
class Rank:
    """One training process."""

    pid: int
    number: int | None  # the rank that its launcher gave it
    trainer: Thread
    recognised_by: Sign | None  # None: nothing says that it trains, and `trainer` is a guess
    threads: list[Thread]  # all of the process's, oldest first
    workers: list[int]  # the pids of its data workers

    @property
    def autograd(self) -> list[Thread]:
        return [thread for thread in self.threads if thread.comm.startswith(_AUTOGRAD_PREFIX)]

    def is_alive(self) -> bool:
        now = read_thread(self.pid, self.trainer.tid)
        return now is not None and now.started == self.trainer.started and now.state not in "ZX"


def find_ranks(pid: int, proc: Path = PROC) -> list[Rank]:
    """The trainers at or under `pid`, by rank; at least one.

    `pid` may be a trainer, its launcher, one of its data workers, or the thread that trains.
    """
    tree = ProcessTree(proc)
    process = tree.processes.get(int(status_of(pid, proc).get("Tgid", 0)))
    if process is None:
        raise _no_such_process(pid)
    if process.kernel:
        raise UsageError(f"{pid} is a kernel thread", "Give the pid of a training process.")
    finder = _Finder(tree, process, proc)
    ranks = finder.find() if process.pid == pid else finder.ranks([process.pid], trainer_tid=pid)
    if not ranks:
        raise _no_such_process(pid)
    return sorted(ranks, key=lambda rank: (rank.number is None, rank.number, rank.pid))


def _no_such_process(pid: int) -> ScxError:
    return ScxError(
        f"no process {pid} is running",
        "Give the pid as this host sees it, not as a container does: "
        f"try `pgrep {TRAINER_NAME}` or `pgrep -f YOUR_SCRIPT`.",
    )


class _Finder:
    def __init__(self, tree: ProcessTree, top: Thread, proc: Path) -> None:
        self._tree, self._proc = tree, proc
        if top.comm == WORKER_NAME:
            top = self._owner(top) or top
        self._family = tree.family(top.pid)
        self._marks = read_marks({process.pid for process in self._family})
        self._workers: dict[int, list[int]] = defaultdict(list)
        for process in self._family:
            if process.comm == WORKER_NAME and (owner := self._owner(process)):
                self._workers[owner.pid].append(process.pid)

    def find(self) -> list[Rank]:
        """Those with a sign of training, those beside them with a rank, or else a guess."""
        ranks = self._recognised()
        covered = {rank.pid for rank in ranks}
        covered |= {ancestor.pid for rank in ranks for ancestor in self._tree.ancestors(rank.pid)}
        if len(launched := self._launched()) > 1:
            ranks += self.ranks([self._python_at(pid) for pid in launched if pid not in covered])
        return ranks or self.ranks([self._python_at((launched or [self._family[0].pid])[0])])

    def _recognised(self) -> list[Rank]:
        candidates = [process.pid for process in self._family if process.comm != WORKER_NAME]
        ranks = {rank.pid: rank for rank in self.ranks(candidates) if rank.recognised_by}
        return [rank for rank in ranks.values() if not self._inherited_name(rank, ranks)]

    def _launched(self) -> list[int]:
        """Processes that were given a rank. Under `srun torchrun`, the inner ones."""
        given = {
            process.pid
            for process in self._family
            if self._rank_setting(process.pid) not in (None, self._rank_setting(process.parent))
        }
        outer = {ancestor.pid for pid in given for ancestor in self._tree.ancestors(pid)}
        return sorted(given - outer)

    def ranks(self, pids: list[int], trainer_tid: int | None = None) -> list[Rank]:
        return [rank for pid in pids if (rank := self._rank(pid, trainer_tid))]

    def _rank(self, pid: int, trainer_tid: int | None) -> Rank | None:
        threads = [t for t in threads_of(pid, self._proc) if t.state not in "ZX"]
        if not threads:
            return None
        chosen = [thread for thread in threads if thread.tid == trainer_tid]
        marking = self._marking(threads, self._marks.get(pid))
        named = [thread for thread in threads if thread.comm == TRAINER_NAME]
        signs: dict[Sign, object] = {
            "name": named,
            "autograd threads": any(t.comm.startswith(_AUTOGRAD_PREFIX) for t in threads),
            "data workers": self._workers[pid],
            "step marks": pid in self._marks,
        }
        sign = next((sign for sign, seen in signs.items() if seen), None)
        # Of several threads with the name, the oldest took it and the others inherited it.
        trainer = (chosen or marking or named or threads)[0]
        setting = self._rank_setting(pid)
        return Rank(
            pid, setting[1] if setting else None, trainer, sign, threads, self._workers[pid]
        )

    def _marking(self, threads: list[Thread], marks: Marks | None) -> list[Thread]:
        def own_number(thread: Thread) -> int:
            return int(status_of(thread.tid, self._proc).get("NSpid", str(thread.tid)).split()[-1])

        return [thread for thread in threads if marks and own_number(thread) == marks.thread]

    def _inherited_name(self, rank: Rank, ranks: dict[int, Rank]) -> bool:
        """A trainer's forked child, such as a checkpoint writer, with nothing but the name."""
        process = self._tree.processes[rank.pid]
        trains = rank.autograd or rank.workers or rank.pid in self._marks
        return process.forked and process.parent in ranks and not trains

    def _owner(self, worker: Thread) -> Thread | None:
        for ancestor in self._tree.ancestors(worker.pid):
            command = " ".join(command_of(ancestor.pid, self._proc))
            if ancestor.comm != WORKER_NAME and "multiprocessing.forkserver" not in command:
                return ancestor
        return None

    def _python_at(self, pid: int) -> int:
        """Looks past a shell, sudo or a container's init."""
        others = (member.pid for member in self._tree.family(pid) if member.pid != os.getpid())
        return next(filter(self._runs_python, others), pid)

    def _runs_python(self, pid: int) -> bool:
        return any(map(_is_interpreter, mapped_files(pid, self._proc, code_only=True)))

    def _rank_setting(self, pid: int) -> tuple[str, int] | None:
        environment = environment_of(pid, self._proc)
        for name in _RANK_VARIABLES:
            if re.fullmatch("[0-9]{1,9}", environment.get(name, "")):
                return name, int(environment[name])
        return None


def _is_interpreter(path: str) -> bool:
    return PurePosixPath(path).name.startswith(("python", "libpython"))
