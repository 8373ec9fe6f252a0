"""What the observer saw during one stretch of time."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import TypeVar

from pyctl.observe.histogram import Histogram

Key = TypeVar("Key", bound=Hashable)


@dataclass(frozen=True)
class Source:
    """Who waited. What the observer was not asked to tell apart is None."""

    class_: str
    pid: int | None = None
    tid: int | None = None
    comm: str | None = None
    cgroup: str | None = None


@dataclass(frozen=True)
class Usage:
    waits: Histogram = field(default_factory=Histogram)
    cpu_ns: int = 0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(self.waits + other.waits, self.cpu_ns + other.cpu_ns)


@dataclass(frozen=True)
class Starved:
    """A thread whose wait has been long and is not over, so that no histogram holds it yet."""

    pid: int
    tid: int
    comm: str
    class_: str
    waiting_us: float


@dataclass(frozen=True)
class Regime:
    """What schedules the host, and the policy by which threads are classed."""

    scheduler: str = "default"
    policy: str = ""
    classes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Window:
    seconds: float = 0.0
    usage: dict[Source, Usage] = field(default_factory=dict)
    dropped: int = 0  # waits that were seen but could not be recorded
    starved: tuple[Starved, ...] = ()  # at the window's end
    regime: Regime = Regime()  # likewise

    def __add__(self, later: "Window") -> "Window":
        return Window(
            self.seconds + later.seconds,
            add_up(later.usage.items(), self.usage),
            self.dropped + later.dropped,
            later.starved,
            later.regime,
        )

    def select(self, wanted: Callable[[Source], bool]) -> Usage:
        return sum((usage for source, usage in self.usage.items() if wanted(source)), Usage())

    def grouped(self, key: Callable[[Source], Key]) -> dict[Key, Usage]:
        return add_up((key(source), usage) for source, usage in self.usage.items())


def add_up(
    parts: Iterable[tuple[Key, Usage]], start: dict[Key, Usage] | None = None
) -> dict[Key, Usage]:
    totals = dict(start or {})
    for key, usage in parts:
        totals[key] = totals[key] + usage if key in totals else usage
    return totals
