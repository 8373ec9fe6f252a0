"""Check each rank of a running job, through its own environment and files."""

import dataclasses
from collections import defaultdict

from pyctl import sched
from pyctl.classify.service import classes_of
from pyctl.doctor import activity, cpu, nccl, numa
from pyctl.doctor.check import Check
from pyctl.doctor.environment import live_environment
from pyctl.jobs import Rank
from pyctl.place.view import view_of
from scx_policies.policy import Policy, load_policy
from scx_policies.text import counted

_TRAINER = "job-trainer"
_NEED_VIEW = (nccl.TOPOLOGY, nccl.PLUGIN, numa.CPUS, numa.MEMORY)


def check_job(ranks: list[Rank], gpu: str | None) -> list[Check]:
    running = sched.running_policy()
    policy = running if running and len(running.classes) > 1 else load_policy("trainer-boost")
    checks = _merge([(rank, _check_rank(rank, policy, gpu)) for rank in ranks])
    watched = activity.watch({pid for rank in ranks for pid in (rank.pid, *rank.workers)})
    if not any(check.id == cpu.THREADS for check in checks):
        checks.append(cpu.check_threads(watched))
    return [*checks, cpu.check_limit(watched)]


def _check_rank(rank: Rank, policy: Policy, gpu: str | None) -> list[Check]:
    checks = [_check_trainer(rank, policy), numa.check_one_gpu(rank)]
    try:
        view = view_of(rank.pid, live_environment(rank.pid))
        seen = [*nccl.check_nccl(view), *checks, *numa.check_numa(rank, view, gpu)]
    except OSError as error:
        message = f"cannot see the job's environment and files: {error.strerror}"
        fix = "Run this as the job's user or as root, while the job runs."
        return [*(Check(name, "unknown", message, fix) for name in _NEED_VIEW), *checks]
    pools = cpu.check_pools(view.environ, activity.allowed_cpus(rank.trainer.tid))
    return [*seen, pools] if pools else seen


def _check_trainer(rank: Rank, policy: Policy) -> Check:
    thread = f"thread {rank.trainer.tid} ({rank.trainer.comm})"
    class_ = classes_of(rank.pid, policy).get(rank.trainer.tid)
    if class_ is None:
        return Check(_TRAINER, "unknown", f"{thread} has ended", "Check a job that is running.")
    if class_ != policy.class_names[-1]:
        return Check(_TRAINER, "ok", f"{thread} is the trainer: class {class_} in {policy.name}")
    if rank.recognised_by in (None, "step marks"):
        message = f"no thread is recognised as the trainer, so {policy.name} boosts none"
        fix = "Call scx_policies.name_thread() in the thread that runs the training loop."
        return Check(_TRAINER, "warn", message, fix)
    message = f"{thread} trains, but {policy.name} leaves it in class {class_}"
    fix = f"`scxctl ps --pid {rank.pid}` says why. Widen `load --cgroup`, or add a rule."
    return Check(_TRAINER, "warn", message, fix)


def _merge(by_rank: list[tuple[Rank, list[Check]]]) -> list[Check]:
    """Say once what several ranks share, and let one healthy rank stand for the others."""
    if len(by_rank) == 1:
        return by_rank[0][1]
    groups: dict[str, dict[str, list[tuple[Rank, Check]]]] = defaultdict(lambda: defaultdict(list))
    for rank, checks in by_rank:
        for check in checks:
            groups[check.id]["ok" if check.level == "ok" else check.message].append((rank, check))
    merged = []
    for (rank, check), *others in (group for by_id in groups.values() for group in by_id.values()):
        who = f"pid {rank.pid}" if rank.number is None else f"rank {rank.number}"
        likewise = f"; likewise for {counted(len(others), 'other rank')}" if others else ""
        merged.append(dataclasses.replace(check, message=f"{who}: {check.message}{likewise}"))
    return merged
