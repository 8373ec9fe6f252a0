"""What `scxctl why` reports. Times are in seconds, shares from 0 to 1, and None is unknown."""

from dataclasses import dataclass, field
from typing import Any

from pyctl.marks import StepStats


@dataclass(frozen=True)
class Split:
    """The parts add up to the thread's time. An unknown one lies in `cpu_wait` or `other_sleep`."""

    running: float
    cpu_wait: float
    gil: float | None
    input: float
    throttled: float | None
    other_sleep: float


@dataclass(frozen=True)
class ThreadReport:
    tid: int | None  # None for autograd threads that have ended
    comm: str
    seconds: float
    split: Split


@dataclass(frozen=True)
class CpuHolder:
    comm: str
    cgroup: str | None
    own_job: bool
    share: float  # of the wait


@dataclass(frozen=True)
class Finding:
    cause: str
    share: float | None  # of the trainer's time; None where no cause is named
    evidence: list[str]
    advice: str
    details: dict[str, Any] = field(default_factory=dict)  # the evidence as data


@dataclass(frozen=True)
class PinnedMemory:
    trend: str  # none, warm-up or lasting
    calls: int
    seconds: float | None


@dataclass(frozen=True)
class RankReport:
    pid: int
    rank: int | None
    recognised_by: str | None
    verdict: str
    findings: list[Finding]  # the verdict's comes first
    lost: float  # the share of the trainer's time that all causes cost together
    threads: list[ThreadReport]  # the trainer comes first
    steps: StepStats | None
    pinned_memory: PinnedMemory | None
    unknown: dict[str, str]  # what could not be observed, and why
    notes: list[str]


@dataclass(frozen=True)
class Straggler:
    pid: int
    rank: int | None
    reason: str


@dataclass(frozen=True)
class WhyReport:
    """`verdict`, `findings`, `split` and `steps` are those of the rank `pid`, the worst off."""

    verdict: str
    findings: list[Finding]
    pid: int
    seconds: float
    split: Split
    steps: StepStats | None
    scheduler: str  # "default", or the name of what is loaded
    straggler: Straggler | None
    ranks: list[RankReport]
    dropped: int
