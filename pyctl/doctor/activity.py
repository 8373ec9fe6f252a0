"""Watch a job for a moment: which threads want a CPU, and what its limits let it have."""

import contextlib
import os
import time
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

from pyctl import cgroups, sched
from pyctl.bpf import host
from pyctl.processes import threads_of
from scx_policies.errors import ScxError
from scx_policies.topology import read_attribute

_LOOKS = 10
_PAUSE_SECONDS = 0.1
_THROTTLED_SHARE = 0.01  # of the time
_AT_LIMIT = 0.9  # of the limit, where throttling itself cannot be seen


@dataclass(frozen=True)
class LimitUse:
    limit: cgroups.CpuLimit
    used_cpus: float
    throttled: bool


@dataclass(frozen=True)
class Activity:
    runnable: dict[frozenset[int], float]  # the mean number of threads, by their allowed CPUs
    limits: list[LimitUse] | None  # None if the job's cgroup is out of sight


def watch(pids: Collection[int]) -> Activity:
    tree = cgroups.find_tree()
    limits = _limits_over(pids, tree) if tree else None
    before = _counters(limits, tree) if tree and limits else {}
    start = time.monotonic()
    runnable: Counter[frozenset[int]] = Counter()
    for _ in range(_LOOKS):
        time.sleep(_PAUSE_SECONDS)
        runnable.update(_runnable(pids))
    means = {cpus: count / _LOOKS for cpus, count in runnable.items()}
    if tree is None or limits is None:
        return Activity(means, None)
    after, seconds = _counters(limits, tree), time.monotonic() - start
    return Activity(means, [_use(limit, after[limit] - before[limit], seconds) for limit in limits])


def allowed_cpus(tid: int) -> frozenset[int]:
    """Empty if the thread has gone."""
    with contextlib.suppress(ProcessLookupError):
        return frozenset(os.sched_getaffinity(tid))
    return frozenset()


def _limits_over(pids: Collection[int], tree: cgroups.CgroupTree) -> set[cgroups.CpuLimit] | None:
    """None outside our cgroup namespace, or where cgroup v1 holds the cpu controller."""
    if "cpu" not in read_attribute(tree.mount / "cgroup.controllers").split():
        return None
    paths = {path for path in map(cgroups.cgroup_of, pids) if path and not path.startswith("/..")}
    return {limit for path in paths for limit in tree.limits_over(path)} if paths else None


def _runnable(pids: Collection[int]) -> list[frozenset[int]]:
    threads = (thread for pid in pids for thread in threads_of(pid) if thread.state == "R")
    return [cpus for thread in threads if (cpus := allowed_cpus(thread.tid))]


def _counters(
    limits: Collection[cgroups.CpuLimit], tree: cgroups.CgroupTree
) -> dict[cgroups.CpuLimit, Counter[str]]:
    """`cpu.stat`, with our engine's count of throttling added, since the kernel's stands still."""
    engine: dict[str, int] = {}
    with contextlib.suppress(ScxError):  # not root, or another release's tables
        engine = {limit.cgroup: limit.throttled_us for limit in sched.limits()}
    counters = {limit: Counter(tree.cpu_stat(limit.path)) for limit in limits}
    for limit, counter in counters.items():
        counter["throttled_usec"] += engine.get(limit.path, 0)
    return counters


def _use(limit: cgroups.CpuLimit, grown: Counter[str], seconds: float) -> LimitUse:
    used = grown["usage_usec"] / 1e6 / seconds
    if host.running_scheduler() and host.check_privileges():
        return LimitUse(limit, used, used >= _AT_LIMIT * limit.cpus)
    return LimitUse(limit, used, grown["throttled_usec"] / 1e6 >= _THROTTLED_SHARE * seconds)
