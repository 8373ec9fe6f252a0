"""Crowds of spinning, yielding and sleeping processes, and what the scheduler gives them."""

import mmap
import os
import re
import signal
import subprocess
import time
from pathlib import Path

from support.objects import program

CGROUPS = Path("/sys/fs/cgroup")
_PROGRAM = program(Path(__file__).with_name("worker.c"))
_PID, _ROUNDS, _TOTAL_NS, _WORST_NS, _ON_CPU, _FIELDS = 0, 1, 2, 3, 4, 12


class Workers:
    """Processes of one name that all do the same."""

    def __init__(self, file, name, count, work):
        file.write_bytes(bytes(8 * _FIELDS * count))
        with file.open("r+b") as shared:
            self._tallies = memoryview(mmap.mmap(shared.fileno(), 0)).cast("q")
        command = [_PROGRAM, file, str(count), name, *map(str, work)]
        self._parent = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert len(self._parent.stdout.read(count)) == count
        self.pids = self._each(_PID)

    def release(self):
        self._parent.stdin.close()

    def kill(self):
        for pid in self.pids:
            os.kill(pid, signal.SIGKILL)

    def wait(self):
        self._parent.stdout.close()
        self._parent.wait()

    def allow(self, cpus):
        for pid in self.pids:
            os.sched_setaffinity(pid, cpus)

    def runtimes(self):
        """Each one's CPU time in seconds."""
        return [time.clock_gettime(~pid << 3 | 2) for pid in self.pids]

    def turns(self):
        return sum(int(text.split()[2]) for text in self._read("schedstat"))

    def migrations(self):
        return sum(
            int(re.search(r"nr_migrations\W+(\d+)", text)[1]) for text in self._read("sched")
        )

    def cpus(self):
        """Where each one runs or waits now."""
        return [int(text.rpartition(")")[2].split()[36]) for text in self._read("stat")]

    def forget(self):
        for index in range(len(self._tallies)):
            self._tallies[index] = 0

    def wakeups(self):
        return sum(self._each(_ROUNDS))

    def wakeups_on(self, cpus):
        return sum(sum(self._each(_ON_CPU + cpu)) for cpu in cpus)

    def mean_delay_ms(self):
        return sum(self._each(_TOTAL_NS)) / self.wakeups() / 1e6

    def worst_delay_ms(self):
        return max(self._each(_WORST_NS)) / 1e6

    def _each(self, field):
        return list(self._tallies[field::_FIELDS])

    def _read(self, name):
        return [Path(f"/proc/{pid}/{name}").read_text() for pid in self.pids]


class Crowd:
    """Workers wait until the first call of `settle`, so that early ones do not slow the rest."""

    def __init__(self, folder):
        self._folder, self._all, self._cgroups = folder, [], []

    def cgroup(self, path, weight=None, limit=None):
        """`limit` is in percent of one CPU."""
        directory = CGROUPS / path
        if not directory.exists():
            (directory.parent / "cgroup.subtree_control").write_text("+cpu")
            directory.mkdir()
            self._cgroups.append(directory)
        if weight:
            (directory / "cpu.weight").write_text(str(weight))
        if limit:
            (directory / "cpu.max").write_text(f"{limit * 1000} 100000")
        return directory

    def add(self, name, count=1, work=("spin",), cgroup=None, nice=0, cpus=None):
        workers = Workers(self._folder / f"tallies-{len(self._all)}", name, count, work)
        self._all.append(workers)
        for pid in workers.pids:
            os.setpriority(os.PRIO_PROCESS, pid, nice)
            if cgroup:
                (cgroup / "cgroup.procs").write_text(str(pid))
        if cpus:
            workers.allow(cpus)
        return workers

    def settle(self, seconds=0.3):
        for workers in self._all:
            workers.release()
        time.sleep(seconds)
        for workers in self._all:
            workers.forget()

    def each_share(self, *groups, seconds=1):
        """For each group, the fraction of one CPU that each of its workers gets."""
        self.settle()
        before, start = [group.runtimes() for group in groups], time.monotonic()
        time.sleep(seconds)
        elapsed, after = time.monotonic() - start, [group.runtimes() for group in groups]
        return [
            [(new - old) / elapsed for old, new in zip(*pair, strict=True)]
            for pair in zip(before, after, strict=True)
        ]

    def shares(self, *groups, seconds=1):
        return [sum(each) for each in self.each_share(*groups, seconds=seconds)]

    def close(self):
        for directory in self._cgroups:
            (directory / "cpu.max").write_text("max")
        for step in (Workers.kill, Workers.release, Workers.wait):
            for workers in self._all:
                step(workers)
        for directory in reversed(self._cgroups):
            directory.rmdir()
