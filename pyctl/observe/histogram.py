"""A histogram of times with eight buckets to each power of two of microseconds.

`bucket_of` is the twin of the function of that name in bpf/observe_rows.h.
"""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

STEPS = 8  # buckets per octave: the middle of one is within 6.25% of all that it holds
TICKS_PER_US = 32  # the width of the finest buckets
BUCKETS = 256  # the last one starts at about eight minutes and has no end


def bucket_of(ns: int) -> int:
    ticks = ns * TICKS_PER_US // 1000
    octave = max(ticks.bit_length() - STEPS.bit_length(), 0)
    return min(octave * STEPS + (ticks >> octave), BUCKETS - 1)


def _low_us(index: int) -> float:
    octave = max(index // STEPS - 1, 0)
    return ((index - octave * STEPS) << octave) / TICKS_PER_US


@dataclass(frozen=True)
class Bucket:
    """`count` times of at least `low_us` and under `high_us`."""

    low_us: float
    high_us: float
    count: int


@dataclass(frozen=True)
class Histogram:
    counts: Counter[int] = field(default_factory=Counter)  # by bucket; empty ones are left out
    total_ns: int = 0
    max_ns: int = 0

    @classmethod
    def of(cls, times_ns: Iterable[int]) -> "Histogram":
        times = list(times_ns)
        return cls(Counter(map(bucket_of, times)), sum(times), max(times, default=0))

    def __add__(self, other: "Histogram") -> "Histogram":
        return Histogram(
            self.counts + other.counts,
            self.total_ns + other.total_ns,
            max(self.max_ns, other.max_ns),
        )

    @property
    def count(self) -> int:
        return self.counts.total()

    @property
    def total_us(self) -> float:
        return self.total_ns / 1000

    @property
    def max_us(self) -> float:
        return self.max_ns / 1000

    def buckets(self) -> list[Bucket]:
        """The buckets that hold anything, shortest times first."""
        return [Bucket(_low_us(i), _low_us(i + 1), n) for i, n in sorted(self.counts.items())]

    def percentile(self, percent: float) -> float:
        """The time in microseconds that `percent` of the samples do not exceed; 0 if none."""
        remaining = math.ceil(self.count * percent / 100)
        for bucket in self.buckets():
            remaining -= bucket.count
            if remaining <= 0:
                return min(round((bucket.low_us + bucket.high_us) / 2, 3), self.max_us)
        return 0.0


def octaves(buckets: Iterable[Bucket]) -> Counter[int]:
    """Counts by power of two, as bcc keeps them: n is from 2**n microseconds, and 0 from zero."""
    counts: Counter[int] = Counter()
    for bucket in buckets:
        counts[max(int(bucket.low_us).bit_length() - 1, 0)] += bucket.count
    return counts
