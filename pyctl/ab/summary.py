"""Add up the windows of a run."""

import itertools
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from pyctl.ab.report import AbReport, Latency, Neighbour, Side, SideName, Verdict, WindowReport
from pyctl.ab.statistics import Change, relative_change, steps_between
from pyctl.marks import step_stats
from pyctl.observe.histogram import Histogram

SIDES: tuple[SideName, ...] = ("baseline", "candidate")
FEW_STEPS = 5
_STEPS_KEPT = 4000  # in all, for plotting
_NEIGHBOURS_LISTED = 5
_NOTICEABLE_CPUS = 0.01


@dataclass(frozen=True)
class Sample:
    """One window, as measured."""

    side: SideName
    start_ns: int
    stop_ns: int
    waits: Histogram
    job_ns: int
    neighbours_ns: Counter[tuple[str, str]]  # CPU time by comm and cgroup

    @property
    def ns(self) -> int:
        return self.stop_ns - self.start_ns


@dataclass(frozen=True)
class Run:
    """Whole rounds only: each two samples are one of each side."""

    pid: int
    names: dict[str, str]  # each side's scheduler
    samples: list[Sample]
    step_ends_ns: Sequence[int]
    restored: str
    notes: list[str]


def summarise(run: Run) -> AbReport:
    windows = [_window(sample, run) for sample in run.samples]
    before, after = ([window for window in windows if window.side == side] for side in SIDES)
    baseline, candidate = (_side(side, run) for side in SIDES)
    change = relative_change(*([w.steps_per_second or 0 for w in ws] for ws in (before, after)))
    neighbours = relative_change(*([w.neighbour_cpus for w in ws] for ws in (before, after)))
    counts = [side.steps.count for side in (baseline, candidate) if side.steps]
    notes = list(run.notes)
    if counts and min(counts) < FEW_STEPS * len(before):
        notes.append(
            f"Some windows held under {FEW_STEPS} steps, which hides part of any difference. "
            "Use a longer --window."
        )
    return AbReport(
        verdict=_verdict(change),
        step_rate_change=change,
        neighbour_cpu_change=neighbours if baseline.neighbour_cpus >= _NOTICEABLE_CPUS else None,
        baseline=baseline,
        candidate=candidate,
        neighbours=_losers(run.samples),
        pid=run.pid,
        rounds=len(before),
        windows=windows,
        restored=run.restored,
        notes=notes,
    )


def _verdict(change: Change | None) -> Verdict:
    if change is None:
        return "unknown"
    if not change.measurable:
        return "no measurable difference"
    return "faster" if change.estimate > 0 else "slower"


def _whole_steps(sample: Sample, run: Run) -> list[tuple[int, int]]:
    """When each step began and ended, leaving out any that saw both schedulers."""
    inside = [end for end in run.step_ends_ns if sample.start_ns <= end <= sample.stop_ns]
    return list(itertools.pairwise(inside))


def _window(sample: Sample, run: Run) -> WindowReport:
    origin_ns = run.samples[0].start_ns
    steps = _whole_steps(sample, run)
    stride = math.ceil(len(steps) * len(run.samples) / _STEPS_KEPT) or 1
    made = steps_between(run.step_ends_ns, sample.start_ns, sample.stop_ns)
    return WindowReport(
        side=sample.side,
        start=(sample.start_ns - origin_ns) / 1e9,
        seconds=sample.ns / 1e9,
        steps_per_second=made / sample.ns * 1e9 if run.step_ends_ns else None,
        neighbour_cpus=sample.neighbours_ns.total() / sample.ns,
        steps=[((end - origin_ns) / 1e9, (end - start) / 1e6) for start, end in steps[::stride]],
    )


def _side(side: str, run: Run) -> Side:
    samples = [sample for sample in run.samples if sample.side == side]
    ns = sum(sample.ns for sample in samples)
    made = sum(steps_between(run.step_ends_ns, s.start_ns, s.stop_ns) for s in samples)
    durations = [end - start for sample in samples for start, end in _whole_steps(sample, run)]
    steps = replace(step_stats(round(made), ns / 1e9, durations), per_second=made / ns * 1e9)
    waits = sum((sample.waits for sample in samples), Histogram())
    percentiles = waits.percentile(50), waits.percentile(99)
    return Side(
        scheduler=run.names[side],
        steps=steps if run.step_ends_ns else None,
        latency=Latency(waits.count, waits.total_us, *percentiles, waits.max_us, waits.buckets()),
        job_cpus=sum(sample.job_ns for sample in samples) / ns,
        neighbour_cpus=sum(sample.neighbours_ns.total() for sample in samples) / ns,
    )


def _losers(samples: list[Sample]) -> list[Neighbour]:
    def cpus(side: str) -> dict[tuple[str, str], float]:
        own = [sample for sample in samples if sample.side == side]
        used = sum((sample.neighbours_ns for sample in own), Counter[tuple[str, str]]())
        return {who: ns / sum(sample.ns for sample in own) for who, ns in used.items()}

    before, after = map(cpus, SIDES)
    lost = sorted(((had - after.get(who, 0), who) for who, had in before.items()), reverse=True)
    return [
        Neighbour(*who, before[who], after.get(who, 0))
        for loss, who in lost[:_NEIGHBOURS_LISTED]
        if loss >= _NOTICEABLE_CPUS
    ]
