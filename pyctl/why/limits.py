"""Follow the CPU limits over a process through a window."""

import os
import time
from dataclasses import dataclass

from pyctl import cgroups, sched
from pyctl.bpf import host
from pyctl.cgroups import CgroupTree, CpuLimit
from pyctl.why.measurement import Throttle
from scx_policies.text import decode_name
from scx_policies.topology import read_attribute


@dataclass(frozen=True)
class _Counters:
    at: float
    used_us: int
    throttled_us: int
    periods: int
    throttled_periods: int


class LimitWatch:
    """`unknown` says why throttling cannot be observed, if it cannot."""

    def __init__(self, pid: int) -> None:
        tree, path = cgroups.find_tree(), cgroups.cgroup_of(pid)
        self._tree = tree
        self._limits = tree.limits_over(path) if tree and path else []
        self._by_engine = bool(self._limits and host.running_scheduler())
        self.unknown: str | None = None
        if not (tree and path) or _cpu_controller_is_v1(pid):
            self.unknown = "the cpu controller is not on cgroup v2"
        elif self._by_engine and not sched.running_policy():
            self.unknown = "this scheduler does not say whether it enforces cpu.max"
        self._before = self._read(tree) if tree and not self.unknown else {}

    def throttle(self) -> Throttle | None:
        """The limit that has held the process back longest since the watch began, if any has."""
        if not (self._tree and self._before):
            return None
        after = self._read(self._tree)
        found = [_between(limit, self._before[limit], after[limit]) for limit in self._limits]
        return max((one for one in found if one.seconds > 0), key=_seconds, default=None)

    def _read(self, tree: CgroupTree) -> dict[CpuLimit, _Counters]:
        # Under sched_ext, cpu.stat counts usage but no throttling; our engine keeps that count.
        engine = {one.cgroup: one.throttled_us for one in sched.limits()} if self._by_engine else {}
        counters = {}
        for limit in self._limits:
            stat = tree.cpu_stat(limit.path)
            counters[limit] = _Counters(
                time.monotonic(),
                stat.get("usage_usec", 0),
                stat.get("throttled_usec", 0) + engine.get(limit.path, 0),
                stat.get("nr_periods", 0),
                stat.get("nr_throttled", 0),
            )
        return counters


def _between(limit: CpuLimit, before: _Counters, after: _Counters) -> Throttle:
    used_cpus = (after.used_us - before.used_us) / 1e6 / (after.at - before.at)
    if throttled_periods := after.throttled_periods - before.throttled_periods:
        periods = throttled_periods / max(after.periods - before.periods, 1)
    else:  # nobody counts them, but each one that ran out used a whole quota
        periods = used_cpus / limit.cpus
    seconds = (after.throttled_us - before.throttled_us) / 1e6
    return Throttle(
        decode_name(os.fsencode(limit.path)), limit.cpus, used_cpus, seconds, min(periods, 1)
    )


def _seconds(throttle: Throttle) -> float:
    return throttle.seconds


def _cpu_controller_is_v1(pid: int) -> bool:
    lines = read_attribute(cgroups.PROC / f"{pid}/cgroup").split("\n")
    return any("cpu" in line.split(":")[1].split(",") for line in lines if ":" in line)
