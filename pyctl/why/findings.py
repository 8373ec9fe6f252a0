"""Put each cause's evidence and advice into words."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from pyctl.why import blame
from pyctl.why.measurement import CRITICAL, Measurement, Times, total
from pyctl.why.report import CpuHolder, Finding
from scx_policies.text import counted

# The share of the trainer's time from which a cause is named. Pinning needs less, since the
# call also holds up the driver for other threads.
LARGE = {"cpu-contention": 0.1, "gil": 0.1, "input": 0.1, "throttled": 0.1, "pinned-memory": 0.05}
_LISTED = 5
_SLEEP_ENDED_BY = {
    "sibling": "another of its threads",
    "timer": "a timer",
    "interrupt": "a device or the network",
    "process": "another process",
    "disk": "the disk",
}


@dataclass(frozen=True)
class Scheduling:
    """What schedules the trainer, which decides what is worth loading."""

    name: str = "default"
    possible: bool = True  # the kernel has sched_ext
    foreign: bool = False
    boosts: bool = False  # the loaded policy is one for trainers
    boosted: bool | None = None  # and puts this one in its first class


def findings(seen: Measurement, scheduling: Scheduling) -> list[Finding]:
    """The large causes, largest first; else one finding that says there is none."""
    explain: dict[str, Callable[[float], Finding]] = {
        "cpu-contention": lambda share: _contention(share, seen, scheduling),
        "gil": lambda share: _gil(share, seen),
        "input": lambda share: _input(share, seen),
        "throttled": lambda share: _throttled(share, seen),
        "pinned-memory": lambda share: _pinned(share, seen),
    }
    ranked = sorted(blame.shares(seen).items(), key=lambda item: -item[1])
    return [explain[cause](share) for cause, share in ranked if share >= LARGE[cause]] or [
        _no_cause(seen)
    ]


def _contention(share: float, seen: Measurement, scheduling: Scheduling) -> Finding:
    evidence = []
    groups = {
        "The trainer": [seen.trainer],
        "Its autograd threads": seen.having("autograd"),
        "Its data workers": blame.loaders(seen),
        "Threads that it waits for": [t for t in seen.having("sibling") if _holds_up(t)],
    }
    for subject, group in groups.items():
        if (queued := _share(group, "queued")) >= 0.05:
            evidence.append(f"{subject} waited for a CPU {queued:.0%} of the time.")
    holders = _holders(share, seen)
    evidence += [
        f"{holder.share:.0%} of the wait was behind {holder.comm}"
        + (", of the same job." if holder.own_job else f" in cgroup {holder.cgroup or '?'}")
        for holder in holders
    ]
    advice = _scheduling_advice(scheduling)
    if sum(holder.share for holder in holders if holder.own_job) > 0.5:
        advice += " The job crowds itself: lower OMP_NUM_THREADS or num_workers, or add CPUs."
    return Finding("cpu-contention", share, evidence, advice, {"holders": holders})


def _holders(share: float, seen: Measurement) -> list[CpuHolder]:
    """Whom the trainer queued behind; or, if the loss came by way of others, whom they did."""
    direct = total(seen.having(*CRITICAL), "queued") >= share * seen.trainer.seconds / 2
    held: dict[tuple[str, str | None, bool], float] = defaultdict(float)
    for holder in seen.holders:
        if holder.waiter in CRITICAL if direct else not holder.own_job:
            held[holder.comm, holder.cgroup, holder.own_job] += holder.seconds
    whole = sum(held.values())
    holders = [CpuHolder(*who, own / whole) for who, own in held.items() if own > whole / 100]
    return sorted(holders, key=lambda holder: -holder.share)[:_LISTED]


def _holds_up(thread: Times) -> bool:
    return thread.awaited or thread.wants_gil


def _scheduling_advice(scheduling: Scheduling) -> str:
    if not scheduling.possible:
        return (
            "Load trainer-boost once this host has a kernel with sched_ext. Until then, raise the "
            "job's cpu.weight, lower its nice value, or move the others off its CPUs."
        )
    if scheduling.foreign:
        return f"Stop the scheduler {scheduling.name}, then run `scxctl load trainer-boost`."
    if not scheduling.boosts:
        return "Run `scxctl load trainer-boost`, or measure its gain first with `scxctl ab`."
    if scheduling.boosted is False:
        return (
            f"{scheduling.name} is in force but does not put this trainer first. Call "
            "scx_policies.name_thread() in the job, and check with `scxctl ps --pid` that the "
            "policy's cgroups and uids include it."
        )
    return (
        f"{scheduling.name} is already in force, so the others rank as high or are owed their "
        "share. Give the job more CPUs or a higher cpu.weight, or move the others elsewhere."
    )


def _gil(share: float, seen: Measurement) -> Finding:
    wall, rivals = seen.trainer.seconds, blame.gil_rivals(seen)
    evidence = [
        f"{thread.comm} waited for the GIL {thread.of('gil') / wall:.0%} of the time."
        for thread in seen.having(*CRITICAL)
        if thread.of("gil") >= wall / 100
    ]
    listed = [rival for rival in rivals if rival.of("running") >= wall / 200][:_LISTED]
    for rival in listed:
        who = f"Thread {rival.tid}" if rival.tid else counted(rival.threads, "short-lived thread")
        evidence.append(
            f"{who} ({rival.comm}) ran for {rival.of('running'):.2f} s and waited "
            f"{rival.of('gil'):.2f} s for the GIL."
        )
    ended = [rival for rival in rivals if rival.tid is None and rival.awaited]
    data_parallel = (
        sum(rival.threads for rival in ended) >= 4
        and total(ended, "running") > total(rivals, "running") / 2
    )
    advice = "Move that work to a process. `py-spy dump --pid PID` shows what each thread runs."
    if data_parallel:
        advice = (
            "The trainer keeps starting threads and waiting for them, as nn.DataParallel does. "
            "Use DistributedDataParallel, with one process for each GPU."
        )
    threads = [
        {"tid": t.tid, "comm": t.comm, "threads": t.threads, "running": t.of("running")}
        for t in listed
    ]
    details = {"threads": threads, "data_parallel": data_parallel}
    return Finding("gil", share, evidence, f"{advice} No scheduling policy cures this.", details)


def _input(share: float, seen: Measurement) -> Finding:
    waited = blame.input_wait(seen.trainer, seen) / seen.trainer.seconds
    workers = blame.loaders(seen)
    if not workers:
        evidence = [
            f"The trainer has no data workers, and waited for disk {waited:.0%} of the time."
        ]
        advice = "Read data in workers (num_workers above 0), or use faster storage."
        return Finding("input", share, evidence, advice, {"workers": 0})
    computing, queued, disk = (_share(workers, part) for part in ("running", "queued", "disk"))
    asleep = max(1 - computing - queued - disk, 0)
    alive = sum(worker.tid is not None for worker in workers)
    evidence = [
        f"The trainer slept {waited:.0%} of the time until input woke it.",
        f"Its data workers ({alive} now) computed {computing:.0%} of their time, waited for a CPU "
        f"{queued:.0%}, waited for disk {disk:.0%} and slept {asleep:.0%}.",
    ]
    pin_threads = [thread for thread in seen.having("feeder") if thread not in workers]
    if disk >= max(computing + queued, asleep):
        advice = "Use faster storage, such as a local disk, or larger files that are read in order."
    elif (pinning := _share(pin_threads, "running")) > max(computing, 0.5):
        evidence.append(f"The pin thread computed {pinning:.0%} of its time.")
        advice = "The pin thread is the limit. Send it fewer and smaller tensors for each batch."
    elif asleep > computing + queued:
        advice = "They wait for something else, such as the network. Raise num_workers."
    elif queued > computing / 3:
        advice = "Their CPUs are full, so make the transforms cheaper or give the job more CPUs."
    else:
        advice = "Use more workers (num_workers), or make the transforms cheaper."
    if ended := sum(w.threads for w in workers if w.tid is None and w.role == "worker"):
        evidence.append(f"{counted(ended, 'worker')} ended.")
        advice += " Set persistent_workers=True, so that each epoch does not start them again."
    details = dict(workers=alive, computing=computing, cpu_wait=queued, disk=disk, asleep=asleep)
    return Finding("input", share, evidence, advice, details)


def _throttled(share: float, seen: Measurement) -> Finding:
    assert seen.throttle
    limit = seen.throttle
    evidence = [
        f"cpu.max limits cgroup {limit.cgroup} to {limit.limit_cpus:.3g} CPUs.",
        f"It used {limit.used_cpus:.3g} on average, and was stopped whenever its quota ran out.",
    ]
    advice = "Raise the CPU limit, or run fewer threads (OMP_NUM_THREADS, num_workers)."
    details = dict(cgroup=limit.cgroup, limit_cpus=limit.limit_cpus, used_cpus=limit.used_cpus)
    return Finding("throttled", share, evidence, advice, details)


def _pinned(share: float, seen: Measurement) -> Finding:
    assert seen.pinning
    calls, seconds = sum(seen.pinning.calls), seen.pinning.seconds
    evidence = [
        f"{counted(calls, 'call')} to cudaHostAlloc or cudaHostRegister took {seconds:.2f} s.",
        "They went on to the end of the window, and did not die away as warm-up does.",
    ]
    advice = (
        "Keep batch shapes steady by padding or bucketing, warm the pinned cache with the largest "
        "batch, and do not empty that cache."
    )
    return Finding("pinned-memory", share, evidence, advice, {"calls": calls, "seconds": seconds})


def _no_cause(seen: Measurement) -> Finding:
    trainer = seen.trainer
    if trainer.of("unfinished") > trainer.seconds / 2 > total(seen.having("autograd"), "running"):
        evidence = ["The trainer fell asleep for most of the window, and nothing woke it."]
        advice = "Try a longer --duration. If it hangs, `py-spy dump --pid PID` shows where."
        return Finding("unknown", None, evidence, advice)
    evidence = [f"The trainer ran {_share([trainer], 'running'):.0%} of the time."]
    evidence += [
        f"It slept {share:.0%} of the time until {waker} woke it."
        for part, waker in _SLEEP_ENDED_BY.items()
        if (share := _share([trainer], part)) >= 0.1
    ]
    advice = (
        "No cause was found on the host. A busy-wait on the GPU looks like running, so profile "
        "the GPU next."
    )
    return Finding("healthy", None, evidence, advice)


def _share(group: list[Times], part: str) -> float:
    seconds = sum(times.seconds for times in group)
    return total(group, part) / seconds if seconds else 0
