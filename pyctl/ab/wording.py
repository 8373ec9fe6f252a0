"""The sentences and tables that the terminal and the page share."""

from collections.abc import Callable

from pyctl.ab.report import AbReport, Side
from pyctl.ab.statistics import Change
from pyctl.observe.draw import duration
from scx_policies.text import counted


def headline(report: AbReport) -> str:
    change = report.step_rate_change
    if change is None:
        return "The change in step rate is unknown."
    if not change.measurable:
        return f"There is no measurable difference in step rate: {_interval(change)}."
    return f"{report.candidate.scheduler} is {report.verdict}: step rate {_interval(change)}."


def neighbours_line(report: AbReport) -> str:
    change = report.neighbour_cpu_change
    if change is None:
        return "The neighbours had no CPU time to lose."
    if not change.measurable:
        return f"The neighbours lost nothing measurable: CPU time {_interval(change)}."
    return f"The neighbours' CPU time changed by {_interval(change)}."


def method_line(report: AbReport) -> str:
    return (
        f"Measured on pid {report.pid} in {counted(report.rounds, 'round')} of two "
        f"{report.windows[0].seconds:.1f} s windows, in random order."
    )


def side_names(report: AbReport) -> tuple[str, str]:
    baseline, candidate = report.baseline.scheduler, report.candidate.scheduler
    return (
        (f"{baseline} (A)", f"{candidate} (B)") if baseline == candidate else (baseline, candidate)
    )


def comparison_rows(report: AbReport) -> list[tuple[str, str, str]]:
    rows: dict[str, Callable[[Side], str]] = {
        "steps/s": lambda side: f"{side.steps.per_second:.2f}" if side.steps else "unknown",
        "step time p50": lambda side: _step_time(side.steps.p50_ms if side.steps else None),
        "step time p99": lambda side: _step_time(side.steps.p99_ms if side.steps else None),
        "trainer's wait p50": lambda side: _wait(side, side.latency.p50_us),
        "trainer's wait p99": lambda side: _wait(side, side.latency.p99_us),
        "job's CPUs": lambda side: f"{side.job_cpus:.2f}",
        "neighbours' CPUs": lambda side: f"{side.neighbour_cpus:.2f}",
    }
    return [(name, cell(report.baseline), cell(report.candidate)) for name, cell in rows.items()]


def neighbour_rows(report: AbReport) -> list[tuple[str, str, str, str]]:
    return [
        (other.comm, f"{other.baseline_cpus:.2f}", f"{other.candidate_cpus:.2f}", other.cgroup)
        for other in report.neighbours
    ]


def _interval(change: Change) -> str:
    return f"{change.estimate:+.1%} (95% interval {change.low:+.1%} to {change.high:+.1%})"


def _step_time(ms: float | None) -> str:
    return "unknown" if ms is None else duration(ms * 1000)


def _wait(side: Side, us: float) -> str:
    return duration(us) if side.latency.count else "no waits"
