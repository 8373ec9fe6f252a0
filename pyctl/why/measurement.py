"""What the probes saw of one rank. Times are in seconds."""

from collections.abc import Iterable
from dataclasses import dataclass, field

CRITICAL = ("trainer", "autograd")
IN_PROCESS = (*CRITICAL, "feeder", "sibling")


@dataclass(frozen=True)
class Times:
    """One thread, or several alike that have ended. The names are those of bpf/why/records.h."""

    role: str
    comm: str
    parts: dict[str, float]
    held_by: dict[str, float] = field(default_factory=dict)  # divides parts["queued"]
    tid: int | None = None  # None once ended
    threads: int = 1
    leader: bool = False
    awaited: bool = False
    wants_gil: bool = False
    pinning: float = 0

    @property
    def seconds(self) -> float:
        return sum(self.parts.values())

    def of(self, *parts: str) -> float:
        return sum(self.parts.get(part, 0) for part in parts)

    def held(self, *holders: str) -> float:
        return sum(self.held_by.get(holder, 0) for holder in holders)


@dataclass(frozen=True)
class Holder:
    """Who had a CPU while threads of the role `waiter` were queued for it."""

    waiter: str
    comm: str
    cgroup: str | None
    own_job: bool
    seconds: float


@dataclass(frozen=True)
class Pinning:
    """Calls that pin host memory, by equal slice of the window."""

    calls: list[int]
    seconds: float | None  # None where the calls cannot be timed


@dataclass(frozen=True)
class Throttle:
    """How the CPU limit that bit hardest acted in the window."""

    cgroup: str
    limit_cpus: float
    used_cpus: float
    seconds: float  # an upper bound for any one thread
    periods: float  # the share of periods in which the quota ran out


@dataclass(frozen=True)
class Measurement:
    times: list[Times]
    holders: list[Holder] = field(default_factory=list)
    pinning: Pinning | None = None
    throttle: Throttle | None = None
    unknown: dict[str, str] = field(default_factory=dict)  # cause -> why it cannot be observed

    @property
    def trainer(self) -> Times:
        return self.having("trainer")[0]

    def having(self, *roles: str) -> list[Times]:
        return [times for times in self.times if times.role in roles]


def total(group: Iterable[Times], *parts: str) -> float:
    return sum(times.of(*parts) for times in group)
