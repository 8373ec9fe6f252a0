"""cpu.max: whether it would hold under a scheduler, and whom it is holding back."""

import time
from dataclasses import dataclass

from pyctl import cgroups
from pyctl.bpf import Btf
from pyctl.sched.pinned import PinnedEngine
from pyctl.sched.records import Setup
from scx_policies.errors import ScxError

_NAMED = 10


@dataclass(frozen=True)
class Limit:
    """A cgroup's `cpu.max`, as the engine enforces it."""

    cgroup: str
    cpus: float
    throttled_us: int  # since the engine was attached
    binding: bool  # it is holding the cgroup back at present


def kernel_shows_limits() -> bool:
    btf = Btf.kernel()
    return btf.has_member("cfs_bandwidth", "quota") or btf.has_member(
        "scx_task_group", "bw_quota_us"
    )


def check(setup: Setup, force: bool) -> list[str]:
    """Refuse, or with `force` warn, if loading would lift a limit."""
    if setup.image is None and kernel_shows_limits():
        return []
    tree = cgroups.find_tree()
    limited = [limit.path for limit in tree.all_limits()] if tree else []
    if not limited:
        return []
    why = "on this kernel" if setup.image is None else f"unless {setup.name} enforces it itself"
    more = f" and {len(limited) - _NAMED} more" if len(limited) > _NAMED else ""
    problem = f"cpu.max will not hold {why}; it is set on {', '.join(limited[:_NAMED])}{more}"
    if not force:
        raise ScxError(problem, "Remove those limits, or pass --force to let them be exceeded.")
    return [problem]


def enforced(engine: PinnedEngine) -> list[Limit]:
    entries = (engine.maps["limits"][index] for index in range(engine.globals.highest_group + 1))
    budgets = {entry.cgroup_id: entry.budget for entry in entries if entry.budget.quota_ns}
    now = time.monotonic_ns()
    tree = cgroups.find_tree() if budgets else None
    return [
        Limit(
            cgroup.path,
            budget.quota_ns / budget.period_ns,
            budget.throttled_ns // 1000,
            budget.throttled_ns > 0 and budget.paid_until > now - budget.period_ns // 2,
        )
        for cgroup in (tree.walk() if tree else ())
        if (budget := budgets.get(cgroup.id))
    ]
