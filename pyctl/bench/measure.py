"""Take one sample, under whichever scheduler is in force."""

import os
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

from pyctl.bench import tuning
from pyctl.bench.arena import GROUPS, JOB, NEIGHBOURS, Arena
from pyctl.bench.jobs import Job
from pyctl.bench.results import Sample, step_figures
from scx_policies.errors import ScxError

_WARM_UP_SECONDS = 0.5
_STALL_SECONDS = 5  # how long to wait for the step that is under way when time is up
_PIPE_TIME_SHARE = 0.02  # round trips are so short that their mean settles at once
_PIPE_PATIENCE = 60


@dataclass(frozen=True)
class Stage:
    """A job and its crowd, frozen between samples."""

    arena: Arena
    job: Job

    def sample(self, arm: str, seconds: float, quiet: bool) -> Sample:
        if arm == "limit":
            alone = [self.sample(each, seconds, quiet=True) for each in ("default", "fifo")]
            return max(alone, key=lambda sample: sample.steps_per_s)
        tuning.tune(self.arena, arm)
        with tuning.above_everything():
            try:
                return self._watch(seconds, (JOB,) if quiet else GROUPS)
            finally:
                self.arena.run_only()

    def _watch(self, seconds: float, groups: tuple[str, ...]) -> Sample:
        self.job.new_ends()
        ends = [time.monotonic()]
        self.arena.run_only(*groups)
        time.sleep(min(_WARM_UP_SECONDS, seconds / 2))
        ends += self.job.wait_for(2, _STALL_SECONDS)  # the first began under the previous arm

        start, used = time.monotonic(), self._cpu_seconds()
        time.sleep(seconds)
        ends += self.job.new_ends()
        stop, used_after = time.monotonic(), self._cpu_seconds()
        ends += self.job.wait_for(1, _STALL_SECONDS)
        if ends[-1] < stop:  # that one ended just before we read the clock
            ends += self.job.wait_for(1, stop + _STALL_SECONDS - time.monotonic())

        capacity = (stop - start) * len(self.arena.cpus)
        job, neighbours = ((b - a) / capacity for a, b in zip(used, used_after, strict=True))
        crowded = NEIGHBOURS in groups and self.arena.threads(NEIGHBOURS)
        figures = step_figures(ends, start, stop, time.monotonic())
        return Sample(*figures, job, neighbours if crowded else None)

    def _cpu_seconds(self) -> tuple[float, float]:
        return self.arena.cpu_seconds(JOB), self.arena.cpu_seconds(NEIGHBOURS)


def round_trips(folder: Path, cpu: int, seconds: float) -> Sample:
    """Runs in our own cgroup, since each level of cgroups slows the default scheduler."""
    try:
        microseconds = subprocess.check_output(
            [folder / "pingpong", str(seconds * _PIPE_TIME_SHARE * 1e3)],
            preexec_fn=lambda: os.sched_setaffinity(0, {cpu}),
            timeout=seconds + _PIPE_PATIENCE,
        )
    except subprocess.SubprocessError as error:
        raise ScxError(f"the pipe round trip failed: {error}") from None
    return Sample(1e6 / float(microseconds))
