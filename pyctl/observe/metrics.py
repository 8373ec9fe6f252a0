"""Totals as Prometheus metrics. The number of series is bounded, whatever runs on the host."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import accumulate

from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)

from pyctl.observe.histogram import Histogram, octaves
from pyctl.observe.jobs import Job
from pyctl.observe.window import Source, Usage, Window
from scx_policies.text import printable

MAX_JOBS = 64
_OCTAVES = 24  # bucket bounds run from 2 us to 17 s
_STATES = ("off", "running", "ejected", "foreign")


def class_metrics(totals: Window) -> Iterator[Metric]:
    """For the classes of the present policy, so that old ones do not pile up."""
    labels = ["class"]
    waits = HistogramMetricFamily(
        "scx_cpu_wait_seconds", "Time from runnable to running.", labels=labels
    )
    cpu = CounterMetricFamily("scx_cpu_seconds", "Time spent running.", labels=labels)
    starved = GaugeMetricFamily(
        "scx_starved_threads", "Threads that still wait for a CPU after 0.5 s.", labels=labels
    )
    starving = Counter(thread.class_ for thread in totals.starved)
    for name in totals.regime.classes:
        usage = totals.usage.get(Source(name), Usage())
        waits.add_metric([name], _cumulative(usage.waits), usage.waits.total_ns / 1e9)
        cpu.add_metric([name], usage.cpu_ns / 1e9)
        starved.add_metric([name], starving[name])
    yield from (waits, cpu, starved)
    yield CounterMetricFamily(
        "scx_dropped_samples", "Waits that could not be recorded.", value=totals.dropped
    )


def _cumulative(waits: Histogram) -> list[tuple[str, float]]:
    counts = octaves(waits.buckets())
    running = accumulate(counts[octave] for octave in range(_OCTAVES))
    bounded = [(repr(2 ** (octave + 1) / 1e6), count) for octave, count in enumerate(running)]
    return [*bounded, ("+Inf", waits.count)]


def scheduler_metrics(state: str, scheduler: str, ejections: int) -> Iterator[Metric]:
    states = GaugeMetricFamily(
        "scx_scheduler_state", "1 for the state that scxctl status reports.", labels=["state"]
    )
    for candidate in _STATES:
        states.add_metric([candidate], candidate == state)
    info = GaugeMetricFamily("scx_scheduler_info", "What schedules the host.", labels=["scheduler"])
    info.add_metric([printable(scheduler)], 1)
    yield from (states, info)
    yield CounterMetricFamily(
        "scx_scheduler_ejections", "Times the kernel ejected our scheduler.", value=ejections
    )


def job_metrics(jobs: Sequence[Job]) -> Iterator[Metric]:
    """The jobs with the most steps keep their series if there are too many."""
    labels = ["pid", "comm"]
    steps = CounterMetricFamily("scx_job_steps", "Steps that the job has marked.", labels=labels)
    rate = GaugeMetricFamily("scx_job_step_rate", "Steps per second, last minute.", labels=labels)
    times = GaugeMetricFamily(
        "scx_job_step_seconds", "Step time, last minute.", labels=[*labels, "percentile"]
    )
    for job in sorted(jobs, key=lambda job: -job.total)[:MAX_JOBS]:
        names = [str(job.pid), printable(job.comm)]
        steps.add_metric(names, job.total)
        rate.add_metric(names, job.steps.per_second)
        percentiles = {"50": job.steps.p50_ms, "90": job.steps.p90_ms, "99": job.steps.p99_ms}
        for percentile, ms in percentiles.items():
            if ms is not None:
                times.add_metric([*names, percentile], ms / 1000)
    yield from (steps, rate, times)
    yield GaugeMetricFamily(
        "scx_jobs_omitted",
        f"Jobs that mark steps, beyond the {MAX_JOBS} that are exported.",
        value=max(len(jobs) - MAX_JOBS, 0),
    )
