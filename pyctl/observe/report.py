"""A window as plain data: what `scxctl latency` prints and the Python API returns."""

from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, Self

from pyctl.observe.histogram import Bucket
from pyctl.observe.window import Key, Source, Starved, Usage, Window

GROUPINGS = ("class", "comm", "cgroup", "thread")


@dataclass(frozen=True)
class Group:
    name: str
    count: int
    total_us: float
    p50_us: float
    p99_us: float
    max_us: float
    buckets: list[Bucket]
    cpu_us: float  # time spent running

    @classmethod
    def of(cls, name: str, usage: Usage, **thread: Any) -> Self:
        waits = usage.waits
        times = (waits.total_us, waits.percentile(50), waits.percentile(99), waits.max_us)
        return cls(name, waits.count, *times, waits.buckets(), usage.cpu_ns / 1000, **thread)


@dataclass(frozen=True)
class ThreadGroup(Group):
    """A thread that changed name, class or cgroup is shown as it was for most of its time."""

    pid: int
    tid: int
    comm: str
    class_: str
    cgroup: str


@dataclass(frozen=True)
class LatencyReport:
    by: str
    scheduler: str  # our policy, another scheduler's name, or "default"
    policy: str  # the policy that gave the classes
    seconds: float
    dropped: int
    groups: list[Group]  # classes in the policy's order; else the longest total wait first
    starved: list[Starved]
    intervals: list["LatencyReport"] = field(default_factory=list)  # with --interval


def groups(window: Window, by: str) -> list[Group]:
    if by == "thread":
        return list(thread_groups(window))
    totals = window.grouped(attrgetter("class_" if by == "class" else by))
    if by == "class":
        ordered = list((dict.fromkeys(window.regime.classes, Usage()) | totals).items())
    else:
        ordered = _longest_wait_first(totals)
    return [Group.of(name, usage) for name, usage in ordered]


def thread_groups(window: Window, limit: int | None = None) -> list[ThreadGroup]:
    def time_spent(source: Source) -> int:
        return window.usage[source].cpu_ns + window.usage[source].waits.total_ns

    ids = attrgetter("pid", "tid")
    usual = {ids(source): source for source in sorted(window.usage, key=time_spent)}
    return [
        ThreadGroup.of(f"{usual[key].comm}/{usual[key].tid}", usage, **vars(usual[key]))
        for key, usage in _longest_wait_first(window.grouped(ids))[:limit]
    ]


def _longest_wait_first(totals: dict[Key, Usage]) -> list[tuple[Key, Usage]]:
    return sorted(totals.items(), key=lambda item: -item[1].waits.total_ns)


def report(window: Window, by: str) -> LatencyReport:
    regime = window.regime
    return LatencyReport(
        by,
        regime.scheduler,
        regime.policy,
        round(window.seconds, 6),
        window.dropped,
        groups(window, by),
        list(window.starved),
    )
