"""Measure waits for a CPU in one call."""

import math
import time
from collections.abc import Collection, Iterator

from pyctl.observe.observer import Observer
from pyctl.observe.report import LatencyReport, report
from pyctl.observe.window import Window
from scx_policies.errors import UsageError


def latency(
    duration: float = 5,
    *,
    by: str = "class",
    pids: Collection[int] = (),
    cgroups: Collection[str] = (),
) -> LatencyReport:
    """Watch for `duration` seconds how long threads wait for a CPU. Needs root.

    `by` is "class", "comm", "cgroup" or "thread". With `pids` or `cgroups` (globs, which cover
    descendants too), only threads of those processes and in those cgroups count.
    """
    if not 0 < duration < math.inf:
        raise UsageError(f"{duration!r} is not a duration", "Give a number of seconds above zero.")
    with Observer(by, pids, cgroups) as observer:
        return report(observer.watch(duration), by)


def windows(observer: Observer, duration: float, interval: float) -> Iterator[Window]:
    """One window each `interval` until `duration` is over. Ctrl-C cuts the last one short."""
    end = time.monotonic() + duration
    due = time.monotonic()
    while due < end:
        due = max(due + interval, time.monotonic() + interval / 2)
        if due > end - min(interval, duration) / 10:  # leave no sliver for a last window
            due = end
        try:
            window = observer.read_at(due)
        except KeyboardInterrupt:
            window, due = observer.read(), end
        yield window
