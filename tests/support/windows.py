"""A made-up window of the observer's, with a name that tries to break out of every format."""

from pyctl.marks import step_stats
from pyctl.observe.histogram import Histogram
from pyctl.observe.jobs import Job
from pyctl.observe.window import Regime, Source, Starved, Usage, Window

HOSTILE = '\x1b[2J"\n\\\\xff[b]\x9b\u202e'
REGIME = Regime("default", "trainer-boost", ("critical", "feeder", "other"))


def usage(waits_us, cpu_ms=0):
    return Usage(Histogram.of(us * 1000 for us in waits_us), cpu_ms * 10**6)


WINDOW = Window(
    seconds=2,
    usage={
        Source("critical", 10, 10, "trainer_main", "/job"): usage([5] * 98 + [3000] * 2, 1000),
        Source("other", 10, 10, "python", "/job"): usage([5], 1),
        Source("other", 20, 21, HOSTILE, f"/{HOSTILE}"): usage([8000] * 100, 400),
        Source("other", 30, 4194303, "訓練訓練訓", "/"): usage([100] * 3, 2),
    },
    dropped=7,
    starved=(Starved(40, 40, HOSTILE, "other", 2.5e6),),
    regime=REGIME,
)


def job(pid, comm="trainer_main", total=500):
    return Job(pid, comm, total, step_stats(50, 2.0, [40_000_000] * 49 + [90_000_000]))
