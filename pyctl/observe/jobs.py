"""The pace of each job that marks its steps."""

from collections import deque
from dataclasses import dataclass

from pyctl import processes
from pyctl.marks import StepMeter, Steps, StepStats, step_stats


@dataclass(frozen=True)
class Job:
    pid: int
    comm: str
    total: int  # steps since the job began
    steps: StepStats


class RecentSteps:
    """Judges over the last `span` seconds, since one step may outlast many samples."""

    def __init__(self, span: float) -> None:
        self._span = span
        self._meter = StepMeter()
        self._samples: dict[int, deque[Steps]] = {}

    def sample(self) -> None:
        latest = self._meter.sample()
        self._samples = {pid: self._samples.get(pid, deque()) for pid in latest}
        for pid, samples in self._samples.items():
            samples.append(latest[pid])
            surplus = sum(sample.seconds for sample in samples) - self._span
            while (surplus := surplus - samples[0].seconds) >= 0:
                samples.popleft()

    def jobs(self) -> list[Job]:
        """In order of pid."""
        found = []
        for pid, samples in sorted(self._samples.items()):
            if main_thread := processes.read_thread(pid, pid):
                stats = step_stats(
                    sum(sample.count for sample in samples),
                    sum(sample.seconds for sample in samples),
                    [time for sample in samples for time in sample.durations_ns],
                )
                found.append(Job(pid, main_thread.comm, samples[-1].total, stats))
        return found
