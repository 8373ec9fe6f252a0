"""Watch a job for a while and judge each of its ranks."""

from dataclasses import replace

from pyctl import sched
from pyctl.bpf import BpfObject, host
from pyctl.jobs import Rank, find_ranks
from pyctl.marks import StepMeter
from pyctl.why.findings import Scheduling
from pyctl.why.judge import conclude, judge
from pyctl.why.limits import LimitWatch
from pyctl.why.report import WhyReport
from pyctl.why.trace import Trace
from scx_policies.errors import ScxError
from scx_policies.naming import TRAINER_NAME


def why(pid: int, duration: float) -> WhyReport:
    host.require_tracing()
    ranks = find_ranks(pid)
    scheduling = _scheduling(ranks)
    with BpfObject("why") as probes:
        trace = Trace(probes, ranks, duration)
        attached = host.running_scheduler()
        limits = {rank.pid: LimitWatch(rank.pid) for rank in ranks}
        meter = StepMeter(limits.keys())
        trace.start()
        trace.wait()
        trace.stop()
        steps = meter.sample()
        throttles = {pid: watch.throttle() for pid, watch in limits.items()}
        measured, seconds, dropped = trace.read(), trace.seconds, trace.dropped

    reports = []
    for rank in ranks:
        if not (seen := measured.get(rank.pid)):
            continue
        unknown = dict(seen.unknown)
        if reason := limits[rank.pid].unknown:
            unknown["throttled"] = reason
        seen = replace(seen, throttle=throttles[rank.pid], unknown=unknown)
        stats = steps[rank.pid].stats() if rank.pid in steps else None
        report = judge(rank, seen, stats, scheduling[rank.pid])
        if not rank.is_alive():
            report.notes.append(f"The trainer ended after {seen.trainer.seconds:.1f} s.")
        if host.running_scheduler() != attached:
            report.notes.append("The scheduler changed during the window.")
        reports.append(report)
    if not reports:
        raise ScxError(f"process {pid} ended before it could be watched", "Start the job again.")
    return conclude(reports, seconds, scheduling[reports[0].pid].name, dropped)


def _scheduling(ranks: list[Rank]) -> dict[int, Scheduling]:
    pids = [rank.pid for rank in ranks]
    if not host.running_scheduler():
        return dict.fromkeys(pids, Scheduling(possible=host.check_sched_ext() is None))
    status = sched.status(details=False)
    name = status.policy or status.scheduler or "default"
    if not (policy := sched.running_policy()):
        return dict.fromkeys(pids, Scheduling(name, foreign=status.state == "foreign"))

    from pyctl.classify.service import list_threads
    from scx_policies.policy import to_toml

    classes = {thread.tid: thread.class_ for thread in list_threads(pids=pids).threads}
    for_trainers = name.startswith("trainer-") or TRAINER_NAME in to_toml(policy)
    found = {}
    for rank in ranks:
        first = len(policy.classes) > 1 and classes.get(rank.trainer.tid) == policy.class_names[0]
        found[rank.pid] = Scheduling(name, boosts=for_trainers or first, boosted=first)
    return found
