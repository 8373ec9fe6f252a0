"""Compare paired measurements."""

import bisect
import functools
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

CONFIDENCE = 0.95
_SLICES = 2000


@dataclass(frozen=True)
class Change:
    """A relative change, where 0.5 is half as much again, with its 95% confidence interval."""

    estimate: float
    low: float
    high: float

    @property
    def measurable(self) -> bool:
        return self.low > 0 or self.high < 0


def relative_change(before: Sequence[float], after: Sequence[float]) -> Change | None:
    """Of the mean. None if there are under two pairs, or nothing to compare with.

    Each pair was measured back to back, so a slow drift cancels. The ratio R of the means has
    the standard error  sd(after - R * before) / (sqrt(pairs) * mean(before)).
    """
    if len(before) < 2 or (base := statistics.fmean(before)) <= 0:
        return None
    ratio = statistics.fmean(after) / base
    residuals = [b - ratio * a for a, b in zip(before, after, strict=True)]
    error = statistics.stdev(residuals) / (math.sqrt(len(before)) * base)
    margin = t_quantile(len(before) - 1) * error
    return Change(ratio - 1, max(ratio - margin, 0) - 1, ratio + margin - 1)


@functools.cache
def t_quantile(degrees: int) -> float:
    """Student's t lies within plus or minus this, with probability CONFIDENCE."""
    # With t = sqrt(degrees) * tan(angle), the density of the angle is cos(angle) ** (degrees - 1).
    width = math.pi / 2 / _SLICES
    densities = [math.cos((index + 0.5) * width) ** (degrees - 1) for index in range(_SLICES)]
    left = CONFIDENCE * sum(densities)
    for index, density in enumerate(densities):
        if left <= density:
            return math.sqrt(degrees) * math.tan((index + left / density) * width)
        left -= density
    raise AssertionError("CONFIDENCE is below 1")


def steps_between(ends_ns: Sequence[int], start_ns: int, stop_ns: int) -> float:
    """Steps made in that time. One that straddles an edge counts by the part that lies inside."""

    def progress(time_ns: int) -> float:
        done = bisect.bisect_right(ends_ns, time_ns)
        if not 0 < done < len(ends_ns):
            return done
        return done + (time_ns - ends_ns[done - 1]) / (ends_ns[done] - ends_ns[done - 1])

    return progress(stop_ns) - progress(start_ns)
