"""Classify a snapshot of threads in plain Python. The kernel's classifier must agree with this."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from scx_policies.policy import globs
from scx_policies.policy.model import Entry, Policy, Rule

MAX_ANCESTORS = 64


@dataclass(frozen=True)
class Thread:
    tid: int
    pid: int
    comm: bytes
    parent: int = 0  # the pid of the parent process
    cgroup: str = "/"
    uid: int = 0
    kernel: bool = False
    inherited: bool = False  # it was born with its name
    forked: bool = False  # it has not called exec
    program: str = ""  # equal for processes that run the same executable
    ended: bool = False  # a main thread that has exited still names its process


class Verdict(NamedTuple):
    class_: int
    rule: int | None  # an index into Policy.entries()
    outside: bool = False  # of the policy's confinement


def classify(policy: Policy, threads: Iterable[Thread]) -> dict[int, Verdict]:
    """Each live thread's class, by tid."""
    return _Host(policy, list(threads)).verdicts()


class _Host:
    def __init__(self, policy: Policy, threads: list[Thread]) -> None:
        self._policy, self._entries = policy, policy.entries()
        self._live = [thread for thread in threads if not thread.ended]
        self._main = {thread.pid: thread for thread in threads if thread.tid == thread.pid}
        self._sizes: dict[int, int] = defaultdict(int)
        for thread in threads:
            self._sizes[thread.pid] += 1
        scope = policy.scope
        self._inside = [thread for thread in self._live if self._matches(scope, thread)]
        # What each process offers to relations, by pid.
        self._classes: dict[int, set[str]] = defaultdict(set)
        self._names: dict[int, set[bytes]] = defaultdict(set)
        self._workers: dict[int, set[bytes]] = defaultdict(set)
        direct = [entry for entry in self._entries if entry.direct]
        for thread in self._inside:
            if entry := next((entry for entry in direct if self._catches(entry, thread)), None):
                self._classes[thread.pid].add(policy.classes[entry.class_].name)
            if not thread.inherited:
                self._names[thread.pid].add(thread.comm)
                for owner in self._owners(thread):
                    self._workers[owner].add(thread.comm)

    def verdicts(self) -> dict[int, Verdict]:
        last = len(self._policy.classes) - 1
        verdicts = {thread.tid: Verdict(last, None, outside=True) for thread in self._live}
        for thread in self._inside:
            caught = (
                Verdict(entry.class_, index)
                for index, entry in enumerate(self._entries)
                if self._catches(entry, thread)
            )
            verdicts[thread.tid] = next(caught, Verdict(last, None))
        return verdicts

    def _catches(self, entry: Entry, thread: Thread) -> bool:
        return self._matches(entry.rule, thread) and not any(
            self._matches(exclusion, thread) for exclusion in entry.exclude
        )

    def _matches(self, rule: Rule, thread: Thread) -> bool:
        return all(
            any(self._holds(key, value, thread) for value in alternatives)
            for key, alternatives in rule.conditions.items()
        )

    def _holds(self, key: str, value: Any, thread: Thread) -> bool:
        match key:
            case "comm":
                return globs.comm_matches(value, thread.comm)
            case "process":
                return globs.comm_matches(value, self._main.get(thread.pid, thread).comm)
            case "cgroup":
                return globs.cgroup_matches(value, thread.cgroup)
            case "uid":
                return bool(value[0] <= thread.uid <= value[1])
            case "main_thread":
                return value is (thread.tid == thread.pid)
            case "kernel" | "inherited":
                return value is getattr(thread, key)
            case "same_process_as":
                return value in self._classes[thread.pid]
            case "descends_from":
                return any(value in self._classes[pid] for pid in self._ancestors(thread))
        names = self._names if key == "has_thread" else self._workers
        return any(globs.comm_matches(value, name) for name in names[thread.pid])

    def _ancestors(self, thread: Thread) -> Iterator[int]:
        for _ in range(MAX_ANCESTORS):
            if thread.parent not in self._main:
                return
            thread = self._main[thread.parent]
            yield thread.pid

    def _owners(self, worker: Thread) -> Iterator[int]:
        """The worker's parent and, if that may be a fork server, the server's parent."""
        if worker.tid != worker.pid or not self._works_for(worker, worker.parent):
            return
        yield worker.parent
        grandparent = self._main[worker.parent].parent
        if (
            worker.forked
            and self._sizes[worker.parent] == 1
            and self._works_for(worker, grandparent)
        ):
            yield grandparent

    def _works_for(self, worker: Thread, pid: int) -> bool:
        owner = self._main.get(pid)
        return bool(owner and pid != 1 and owner.program and owner.program == worker.program)
