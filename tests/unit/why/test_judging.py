"""From measured times to a verdict. Each thread below lives for ten seconds."""

import pytest

from pyctl.jobs import Rank
from pyctl.marks import step_stats
from pyctl.processes import Thread
from pyctl.why import blame
from pyctl.why.findings import Scheduling, findings
from pyctl.why.judge import conclude, judge
from pyctl.why.measurement import Measurement, Pinning, Throttle, Times
from pyctl.why.render import print_report
from pyctl.why.trace import return_probes_kill


def thread(role, held=None, **parts):
    parts["timer"] = 10 - sum(parts.values())
    flags = {"leader": True, "awaited": True, "wants_gil": "gil" in parts}
    return Times(role, role, parts, held or {}, tid=1, **flags)


def verdict(*threads, **more):
    return findings(Measurement(list(threads), **more), Scheduling())[0]


def rank(number, trainer, steps=100):
    main = Thread(100 + number, 100 + number, "trainer_main", "R", 1, 0, False, False)
    process = Rank(main.pid, number, main, "name", [main], [])
    return judge(process, Measurement([trainer]), step_stats(steps, 10, [10**8]), Scheduling())


STARVED = thread("trainer", running=1, input=9)


@pytest.mark.parametrize(
    ("worker", "cause", "advice"),
    [
        (thread("worker", running=10), "input", "more workers"),
        (thread("worker", running=1, disk=9), "input", "faster storage"),
        (thread("worker", running=0.1, queued=0.5), "input", "network"),
        (thread("worker", {"job": 7}, running=3, queued=7), "input", "CPUs are full"),
        (
            thread("worker", {"neighbour": 7}, running=3, queued=7),
            "cpu-contention",
            "trainer-boost",
        ),
    ],
)
def test_a_wait_for_input_is_judged_by_what_the_workers_do(worker, cause, advice):
    finding = verdict(STARVED, worker, worker)
    assert finding.cause == cause
    assert advice in finding.advice


def test_throttled_workers_make_it_throttled():
    worker = thread("worker", {"nobody": 8}, running=2, queued=8)
    assert verdict(STARVED, worker, throttle=Throttle("/a", 0.2, 0.2, 8, 1)).cause == "throttled"


def test_a_limit_that_seldom_bites_does_not_hide_neighbours():
    trainer = thread("trainer", {"neighbour": 8}, running=2, queued=8)
    assert verdict(trainer, throttle=Throttle("/a", 1, 0.2, 9, 0.05)).cause == "cpu-contention"


def test_neighbours_cost_nothing_once_the_limit_is_reached():
    seen = Measurement(
        [thread("trainer", {"neighbour": 8}, running=2, queued=8)],
        throttle=Throttle("/a", 0.2, 0.2, 6, 1),
    )
    assert [(one.cause, one.share) for one in findings(seen, Scheduling())] == [("throttled", 0.8)]


def test_waking_an_idle_cpu_is_not_contention():
    assert verdict(thread("trainer", {"nobody": 3}, running=5, queued=3)).cause == "healthy"


def test_a_gil_holder_behind_neighbours_is_contention():
    rival = thread("sibling", {"neighbour": 8}, running=1.9, queued=8, gil=0.1)
    assert verdict(thread("trainer", running=1, gil=9), rival).cause == "cpu-contention"


def test_a_pool_thread_behind_neighbours_is_contention():
    pool = thread("sibling", {"neighbour": 6}, running=2, queued=6)
    assert verdict(thread("trainer", running=2, sibling=8), pool).cause == "cpu-contention"


def test_one_long_wait_is_input_only_if_the_workers_are_busy():
    trainer = thread("trainer", unfinished=10)
    assert verdict(trainer, thread("worker", disk=10)).cause == "input"
    assert verdict(trainer, thread("worker", unfinished=10)).cause == "unknown"


@pytest.mark.parametrize(
    ("calls", "trend"),
    [
        ([0, 0, 0], "none"),
        ([9, 0, 0], "warm-up"),
        ([40, 9, 2], "warm-up"),
        ([5, 4, 4], "lasting"),
        ([0, 0, 3], "lasting"),
    ],
)
def test_warm_up_dies_away(calls, trend):
    assert blame.pinning_trend(Pinning(calls, 1)) == trend


@pytest.mark.parametrize(
    ("release", "kills"),
    [("6.8.0-45-generic", False), ("6.11.0-9", True), ("6.12.117", False), ("6.14.0", False)],
)
def test_kernels_whose_return_probes_trip_seccomp(release, kills):
    assert return_probes_kill(release) == kills


BUSY, WAITING = thread("trainer", running=10), thread("trainer", running=4, interrupt=6)


@pytest.mark.parametrize(
    ("odd", "steps", "others", "reason"),
    [
        (thread("trainer", running=5, queued=5), 100, BUSY, "lost 50%"),  # the others spin
        (BUSY, 100, WAITING, "busy 100%"),
        (BUSY, 60, BUSY, "60 steps"),
    ],
)
def test_the_straggler(odd, steps, others, reason, capsys):
    report = conclude([rank(0, others), rank(1, odd, steps), rank(2, others)], 10, "default", 0)
    assert (report.straggler.rank, report.pid) == (1, 101)
    assert reason in report.straggler.reason
    print_report(report)
    assert "The straggler is rank 1 (pid 101)" in capsys.readouterr().out


def test_ranks_that_suffer_alike_have_no_straggler():
    crowded = thread("trainer", running=5, queued=5)
    report = conclude([rank(0, crowded), rank(1, crowded, 99)], 10, "default", 0)
    assert (report.straggler, report.verdict) == (None, "cpu-contention")
