"""Follow the job under comparison: its steps, and which CPU time is its own."""

import os
import statistics
from collections import Counter
from itertools import pairwise

from pyctl.cgroups import cgroup_of
from pyctl.jobs import WORKER_NAME, find_ranks
from pyctl.marks import StepMeter, read_marks
from pyctl.observe.histogram import Histogram
from pyctl.observe.window import Window
from pyctl.processes import ProcessTree
from scx_policies.errors import ScxError


class JobEnded(ScxError):
    """A trainer has exited."""


class Job:
    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._ranks = find_ranks(pid)
        self._cgroups = {cgroup_of(rank.pid) for rank in self._ranks}
        self._processes: set[int | None] = set()
        self._marks = read_marks({rank.pid for rank in self._ranks})
        # Ranks step together, so one of them gives the job's pace.
        self.paced_by = next((rank.pid for rank in self._ranks if rank.pid in self._marks), None)
        self._meter = StepMeter({self.paced_by or 0})
        self.step_ends_ns = list(self._marks[self.paced_by].times_ns[-1:]) if self.paced_by else []
        self.missed_steps = False

    def step_seconds(self) -> float:
        ends = self._marks[self.paced_by].times_ns[-20:] if self.paced_by else []
        return statistics.median([(end - start) / 1e9 for start, end in pairwise(ends)] or [0])

    def gather_steps(self) -> None:
        for steps in self._meter.sample().values():
            self.step_ends_ns += steps.ends_ns
            self.missed_steps |= steps.count > len(steps.ends_ns)

    def find_processes(self) -> None:
        if not all(rank.is_alive() for rank in self._ranks):
            raise JobEnded(
                "the job ended before enough rounds were measured",
                "Run it for longer, or use a shorter --window.",
            )
        tree = ProcessTree()
        for top in (self._pid, *(rank.pid for rank in self._ranks)):
            self._processes |= {process.pid for process in tree.family(top)}

    def divide(self, window: Window) -> tuple[Histogram, int, Counter[tuple[str, str]]]:
        """The trainers' waits, the job's CPU time, and each neighbour's."""
        critical = {thread.tid for rank in self._ranks for thread in (rank.trainer, *rank.autograd)}
        job_ns, neighbours = 0, Counter[tuple[str, str]]()
        for source, usage in window.usage.items():
            passing_worker = source.comm == WORKER_NAME and source.cgroup in self._cgroups
            if source.pid in self._processes or passing_worker:
                job_ns += usage.cpu_ns
            elif source.pid != os.getpid():
                neighbours[source.comm or "", source.cgroup or ""] += usage.cpu_ns
        return window.select(lambda source: source.tid in critical).waits, job_ns, neighbours
