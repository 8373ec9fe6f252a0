"""Read the marks that jobs leave with `scx_policies.step()`.

A job can write anything into its ring, so nothing here trusts it. Times are this process's
`time.monotonic_ns()`. Reading another user's job takes root.
"""

import itertools
import math
import os
import re
import time
from array import array
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pyctl.processes import open_regular
from scx_policies import steps
from scx_policies.topology import read_attribute

MAX_JOBS = 1024
_RING_LINK = f"/memfd:{steps.FILE_NAME} (deleted)"
_ANNOUNCEMENT = re.compile(rf"POSIX +\w+ +READ +(\d+) \S+ {steps.LOCK_START} (\d+)$", re.MULTILINE)


@dataclass(frozen=True)
class Marks:
    pid: int
    thread: int  # the thread that marked first, as numbered in the job's own pid namespace
    count: int  # steps since the job began
    times_ns: Sequence[int]  # when the latest steps ended, in order; up to 8,191 of them


@dataclass(frozen=True)
class StepStats:
    count: int
    per_second: float
    p50_ms: float | None  # None if no whole step was seen
    p90_ms: float | None
    p99_ms: float | None
    max_ms: float | None


@dataclass(frozen=True)
class Steps:
    """The steps that one process ended in a stretch of time."""

    pid: int
    total: int  # since the job began
    count: int
    seconds: float
    ends_ns: list[int] = field(repr=False)  # fewer than `count` if the ring overflowed
    durations_ns: list[int] = field(repr=False)  # of the last len(durations_ns) of `ends_ns`

    def stats(self) -> StepStats:
        return step_stats(self.count, self.seconds, self.durations_ns)


class StepMeter:
    """Follows the steps of `pids`, or of every marking process, also those that start later."""

    def __init__(self, pids: Collection[int] | None = None) -> None:
        self._pids = pids
        self._counts = {pid: marks.count for pid, marks in read_marks(pids).items()}
        self._since_ns = time.monotonic_ns()

    def sample(self) -> dict[int, Steps]:
        """Each process's steps since the last sample, or since the meter was made."""
        jobs = read_marks(self._pids)
        now_ns = time.monotonic_ns()
        found = {pid: self._steps(marks, now_ns) for pid, marks in jobs.items()}
        self._counts = {pid: marks.count for pid, marks in jobs.items()}
        self._since_ns = now_ns
        return found

    def _steps(self, marks: Marks, now_ns: int) -> Steps:
        times = marks.times_ns
        if marks.count >= self._counts.get(marks.pid, math.inf):
            count = marks.count - self._counts[marks.pid]
        else:  # a new job, or a new process with an old pid
            count = sum(end_ns > self._since_ns for end_ns in times)
        ends = list(times[-count:]) if count else []
        durations = [end - start for start, end in itertools.pairwise(times[-count - 1 :])]
        return Steps(
            marks.pid, marks.count, count, (now_ns - self._since_ns) / 1e9, ends, durations
        )


def step_stats(count: int, seconds: float, durations_ns: Sequence[int]) -> StepStats:
    ordered = sorted(durations_ns)

    def percentile_ms(share: float) -> float | None:
        return ordered[math.ceil(share * len(ordered)) - 1] / 1e6 if ordered else None

    rate = count / seconds if seconds > 0 else 0.0
    return StepStats(count, rate, *map(percentile_ms, (0.5, 0.9, 0.99, 1)))


def read_marks(pids: Collection[int] | None = None) -> dict[int, Marks]:
    """The marks of those of `pids` that mark steps, or of every process that does."""
    announced = {
        int(pid): int(lock_end) - steps.LOCK_START
        for pid, lock_end in _ANNOUNCEMENT.findall(read_attribute(Path("/proc/locks")))
        if pids is None or int(pid) in pids
    }
    announced.pop(os.getpid(), None)  # opening and closing our own ring would drop its lock
    found = (_read_ring(pid, announced[pid]) for pid in sorted(announced)[:MAX_JOBS])
    return {marks.pid: marks for marks in found if marks}


def _read_ring(pid: int, descriptor: int) -> Marks | None:
    try:
        with open_regular(f"/proc/{pid}/fd/{descriptor}", _RING_LINK) as file:
            data = os.pread(file.fileno(), steps.FILE_BYTES, 0)
    except OSError:
        return None
    if len(data) != steps.FILE_BYTES:
        return None
    words = array("q", data)
    count = words[steps.COUNT_WORD]
    if words[steps.FORMAT_WORD] != steps.FORMAT or count < 0:
        return None
    ring, oldest = words[steps.FIRST_MARK_WORD :], count % steps.RING_MARKS
    # The oldest slot is left out, since the job may be overwriting it.
    written = (ring[oldest + 1 :] + ring[:oldest])[-count:] if count else []
    return Marks(pid, words[steps.THREAD_WORD], count, _credible(written, _clock_offset_ns(pid)))


def _credible(times_ns: Sequence[int], offset_ns: int) -> list[int]:
    """The latest run of times that are in order and in the past, on our own clock."""
    kept: list[int] = []
    latest_ns = time.monotonic_ns()
    for time_ns in reversed(times_ns):
        if not 0 < time_ns - offset_ns <= latest_ns:
            break
        latest_ns = time_ns - offset_ns
        kept.append(latest_ns)
    return kept[::-1]


def _clock_offset_ns(pid: int) -> int:
    """How far the monotonic clock of the job's time namespace runs ahead of ours."""

    def offset_of(process: object) -> int:
        offsets = read_attribute(Path(f"/proc/{process}/timens_offsets"))
        found = re.search(r"monotonic +(-?\d+) +(\d+)", offsets)
        return int(found[1]) * 10**9 + int(found[2]) if found else 0

    return offset_of(pid) - offset_of("self")
