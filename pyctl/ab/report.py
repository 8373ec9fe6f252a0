"""What `scxctl ab` reports. None is unknown."""

from dataclasses import dataclass
from typing import Literal

from pyctl.ab.statistics import Change
from pyctl.marks import StepStats
from pyctl.observe.histogram import Bucket

SideName = Literal["baseline", "candidate"]
Verdict = Literal["faster", "slower", "no measurable difference", "unknown"]


@dataclass(frozen=True)
class Latency:
    """The waits for a CPU of every rank's trainer and autograd threads."""

    count: int
    total_us: float
    p50_us: float
    p99_us: float
    max_us: float
    buckets: list[Bucket]


@dataclass(frozen=True)
class Side:
    scheduler: str
    steps: StepStats | None  # of the first rank that marks them
    latency: Latency
    job_cpus: float
    neighbour_cpus: float


@dataclass(frozen=True)
class Neighbour:
    comm: str
    cgroup: str
    baseline_cpus: float
    candidate_cpus: float


@dataclass(frozen=True)
class WindowReport:
    side: SideName
    start: float  # seconds into the run
    seconds: float
    steps_per_second: float | None
    neighbour_cpus: float
    steps: list[tuple[float, float]]  # when a step ended, and its milliseconds; thinned if many


@dataclass(frozen=True)
class AbReport:
    verdict: Verdict
    step_rate_change: Change | None
    neighbour_cpu_change: Change | None
    baseline: Side
    candidate: Side
    neighbours: list[Neighbour]  # those that lost the most
    pid: int
    rounds: int
    windows: list[WindowReport]
    restored: str  # what schedules the host again
    notes: list[str]
