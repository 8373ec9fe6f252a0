"""A measuring session: attach once, then read as many windows as you like."""

import os
import signal
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any, Self

from pyctl import sched
from pyctl.bpf import BpfObject, host
from pyctl.cgroups import find_tree, require_tree
from pyctl.observe.probes import Probes
from pyctl.observe.report import GROUPINGS
from pyctl.observe.scope import CgroupPaths, Scope
from pyctl.observe.window import Regime, Source, Starved, Window, add_up
from scx_policies.errors import UsageError
from scx_policies.policy import Policy, PolicyError, load_policy
from scx_policies.text import decode_name

# Often enough that the kernel's table seldom fills, and cgroups are named before they go.
_GATHER_SECONDS = 1
_FALLBACK_POLICY = "trainer-boost"


class Observer:
    """Classes threads by the running policy, or else as trainer-boost would.

    Sources are told apart by class and by `by`; "thread" fills in every field.
    """

    def __init__(
        self, by: str = "class", pids: Collection[int] = (), cgroups: Collection[str] = ()
    ) -> None:
        if by not in GROUPINGS:
            raise UsageError(f"cannot group by {by!r}", f"Choose from {', '.join(GROUPINGS)}.")
        self.scope = Scope.of(pids, cgroups)
        self._shown = {"thread", "comm", "cgroup"} if by == "thread" else {by} - {"class"}
        self._gathered = Window()
        self._policy: Policy | None = None
        self._revision: object = None

    def __enter__(self) -> Self:
        host.require_tracing()
        fields = self._shown | ({"cgroup"} if self.scope.patterns else set())
        tree = require_tree() if self.scope.patterns else find_tree()
        self._cgroups = CgroupPaths(tree if "cgroup" in fields else None)
        with ExitStack() as stack:
            obj = stack.enter_context(BpfObject("observe"))
            self._probes = Probes(obj, fields, self.scope.pids)
            self._follow_policy()
            self._probes.start()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stack.close()

    def read(self) -> Window:
        """Everything since the last window, or since the session began."""
        self._gather()
        window, self._gathered = self._gathered, Window()
        return window

    def read_at(self, deadline: float) -> Window:
        """Sleep until `time.monotonic()` is `deadline`, and read. An interrupt loses nothing."""
        while deadline - time.monotonic() > 1.5 * _GATHER_SECONDS:
            time.sleep(_GATHER_SECONDS)
            self._gather()
        time.sleep(max(deadline - time.monotonic(), 0))
        return self.read()

    def watch(self, seconds: float) -> Window:
        """The next `seconds`, and nothing from before."""
        self.read()
        return self.read_at(time.monotonic() + seconds)

    def _follow_policy(self) -> None:
        revision = (sched.revision(), host.running_scheduler())
        if revision != self._revision:
            try:
                running = sched.running_policy()
            except PolicyError:  # a newer release loaded it
                running = None
            policy = running or load_policy(_FALLBACK_POLICY)
            if policy != self._policy:
                self._probes.classify_by(policy)
            scheduler = running.name if running else host.running_scheduler() or "default"
            self._regime = Regime(scheduler, policy.name, tuple(policy.class_names))
            self._policy, self._revision = policy, revision

    def _gather(self) -> None:
        with _uninterrupted():
            rows = self._probes.take()
            paths = self._cgroups.resolve({row[0].cgroup for row in [*rows.usage, *rows.starved]})
            counted, dropped = [], rows.dropped
            for label, pid, usage in rows.usage:
                if self._covers(paths[label.cgroup]):
                    counted.append((self._source(label, pid, paths), usage))
                elif paths[label.cgroup] is None:  # it may have matched the filter
                    dropped += usage.waits.count
            starved = tuple(
                self._starved(label, pid, ns)
                for label, pid, ns in sorted(rows.starved, key=lambda row: -row[2])
                if self._covers(paths[label.cgroup])
            )
            self._gathered += Window(rows.seconds, add_up(counted), dropped, starved, self._regime)
        self._follow_policy()

    def _covers(self, path: str | None) -> bool:
        return self.scope.covers_cgroup(path) if path else not self.scope.patterns

    def _starved(self, label: Any, pid: int, ns: int) -> Starved:
        comm = decode_name(label.comm.text)
        return Starved(pid, label.id, comm, self._probes.class_of(label), ns / 1000)

    def _source(self, label: Any, pid: int, paths: Mapping[int, str | None]) -> Source:
        path = paths[label.cgroup]
        cgroup = decode_name(os.fsencode(path)) if path else f"(cgroup {label.cgroup})"
        return Source(
            self._probes.class_of(label),
            pid if "thread" in self._shown else None,
            label.id if "thread" in self._shown else None,
            decode_name(label.comm.text) if "comm" in self._shown else None,
            cgroup if "cgroup" in self._shown else None,
        )


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """Rows that have left the kernel must reach the total before Ctrl-C is acted on."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
