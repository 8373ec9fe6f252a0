"""Build the report from what was measured."""

from pyctl.jobs import Rank
from pyctl.marks import StepStats
from pyctl.why import blame
from pyctl.why.findings import LARGE, Scheduling, findings
from pyctl.why.measurement import Measurement, Times
from pyctl.why.report import PinnedMemory, RankReport, Split, ThreadReport, WhyReport
from pyctl.why.straggler import find_straggler
from scx_policies.text import counted


def judge(
    rank: Rank, seen: Measurement, steps: StepStats | None, scheduling: Scheduling
) -> RankReport:
    found = findings(seen, scheduling)
    autograd = sorted(seen.having("autograd"), key=lambda times: times.comm)
    pinned, unknown = None, dict(seen.unknown)
    if pinning := seen.pinning:
        pinned = PinnedMemory(blame.pinning_trend(pinning), sum(pinning.calls), pinning.seconds)
        if pinning.seconds is None:
            unknown["pinning time"] = "on this kernel, timing a call can kill a job under seccomp"
    if steps is None:
        unknown["steps"] = "the job does not call scx_policies.step()"
    notes = _pinning_notes(pinned, seen.trainer.seconds) if pinned else []
    if rank.recognised_by is None:
        notes.append(f"No thread is recognised as a trainer, so this is thread {rank.trainer.tid}.")
    return RankReport(
        pid=rank.pid,
        rank=rank.number,
        recognised_by=rank.recognised_by,
        verdict=found[0].cause,
        findings=found,
        lost=min(sum(blame.shares(seen).values()), 1),
        threads=[_thread(times, seen) for times in (seen.trainer, *autograd)],
        steps=steps,
        pinned_memory=pinned,
        unknown=unknown,
        notes=notes,
    )


def conclude(ranks: list[RankReport], seconds: float, scheduler: str, dropped: int) -> WhyReport:
    """Speak of the straggler, unless another rank has a named cause and the straggler has none."""
    straggler = find_straggler(ranks)

    def claim(rank: RankReport) -> tuple[bool, bool, float]:
        lags = straggler is not None and straggler.pid == rank.pid
        return rank.verdict in LARGE, lags, rank.lost

    focus = max(ranks, key=claim)
    return WhyReport(
        verdict=focus.verdict,
        findings=focus.findings,
        pid=focus.pid,
        seconds=seconds,
        split=focus.threads[0].split,
        steps=focus.steps,
        scheduler=scheduler,
        straggler=straggler,
        ranks=ranks,
        dropped=dropped,
    )


def _thread(times: Times, seen: Measurement) -> ThreadReport:
    throttled = blame.queueing(times, seen.throttle).throttled
    for_input = blame.input_wait(times, seen)
    split = Split(
        running=times.of("running"),
        cpu_wait=times.of("queued") - throttled,
        gil=None if "gil" in seen.unknown else times.of("gil"),
        input=for_input,
        throttled=None if "throttled" in seen.unknown else throttled,
        other_sleep=max(times.seconds - times.of("running", "queued", "gil") - for_input, 0),
    )
    return ThreadReport(times.tid, times.comm, times.seconds, split)


def _pinning_notes(pinned: PinnedMemory, wall: float) -> list[str]:
    calls = f"{counted(pinned.calls, 'call')} pinned host memory"
    if pinned.seconds is not None:
        calls += f" and took {pinned.seconds:.2f} s"
    if pinned.trend == "warm-up":
        return [f"{calls}, but they died away, so that looks like warm-up. Look again later."]
    if pinned.trend == "lasting" and (pinned.seconds or 0) < LARGE["pinned-memory"] * wall:
        return [f"{calls}. They did not die away; steady batch shapes would stop them."]
    return []
