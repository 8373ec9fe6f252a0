"""Drive bpf/observe.bpf.c: load it, and take its rows one window at a time."""

import errno
import time
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from pyctl.bpf import BpfError, BpfObject, possible_cpus, records
from pyctl.classify import kernel as classifier
from pyctl.observe.histogram import Histogram
from pyctl.observe.window import Usage
from scx_policies.policy import Policy

_WINDOWS = 1 << 16  # a row's key ends in its window's number
_GENERATIONS = 1 << 8  # label.generation wraps here
_TRACEPOINTS = ("on_new_thread", "on_first_wakeup", "on_wakeup", "on_switch")


@dataclass(frozen=True)
class Rows:
    """One window in the kernel's terms. Labels are `struct label`."""

    seconds: float
    usage: list[tuple[Any, int, Usage]]  # label, pid, usage
    starved: list[tuple[Any, int, int]]  # label, pid, nanoseconds so far
    dropped: int


class Probes:
    """Closing `obj` detaches everything. So does the end of the process: nothing is pinned."""

    def __init__(self, obj: BpfObject, fields: Collection[str], pids: Collection[int]) -> None:
        """`fields` tell rows apart, besides the class: any of thread, comm and cgroup."""
        self._obj = obj
        self._classes: dict[int, Sequence[str]] = {}
        self._dropped = 0
        self._since = 0.0
        for field in fields:
            setattr(obj.globals, f"by_{field}", True)
        obj.globals.only_wanted_pids = bool(pids)
        if not fields:  # a row per CPU and class, in two windows, under two policies
            obj.resize("rows", possible_cpus() * obj.btf.constants["MAX_CLASSES"] * 4)
        obj.load()
        for pid in pids:
            obj.maps["wanted_pids"][pid] = True
        for name in classifier.HOOKS:
            obj.attach(name)

    def classify_by(self, policy: Policy) -> None:
        classifier.install(self._obj, policy)
        self._classes.setdefault(0, policy.class_names)  # for a thread never yet classified
        self._classes[self._obj.globals.generation % _GENERATIONS] = policy.class_names

    def start(self) -> None:
        self._obj.programs["survey"].iterate()  # it learns our pid namespace before any fork
        for name in _TRACEPOINTS:
            self._obj.attach(name)
        self._obj.programs["survey"].iterate()
        self.take()

    def class_of(self, label: Any) -> str:
        names = self._classes[label.generation]
        return names[min(label.class_index, len(names) - 1)]

    def take(self) -> Rows:
        """All since the last call."""
        began, window = self._since, self._next_window()
        rows, usage = self._obj.maps["rows"], []
        for key, row in rows.items():
            if key % _WINDOWS != window:
                rows.delete(key)
                usage.append((row.label, row.pid, _usage(row)))
        survey = records(self._obj.btf.struct("starved"), self._obj.programs["survey"].iterate())
        starved = [(thread.label, thread.pid, thread.wait_ns) for thread in survey]
        before, self._dropped = self._dropped, self._obj.globals.dropped
        return Rows(self._since - began, usage, starved, self._dropped - before)

    def _next_window(self) -> int:
        window: int = (self._obj.globals.window + 1) % _WINDOWS
        self._obj.globals.window = window
        self._since = time.monotonic()
        for cpu in range(possible_cpus()):
            try:
                self._obj.programs["end_turn_now"].run_on(cpu)
            except BpfError as error:
                if error.errno != errno.ENXIO:  # offline
                    raise
        return window


def _usage(row: Any) -> Usage:
    counts = Counter({index: count for index, count in enumerate(row.buckets[:]) if count})
    return Usage(Histogram(counts, row.wait_ns, row.max_wait_ns), row.cpu_ns)
