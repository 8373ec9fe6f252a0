"""Step marks, written by one process and read by another."""

import time

import pytest

from pyctl.marks import StepMeter, read_marks, step_stats
from scx_policies.steps import RING_MARKS
from support.scripts import script


def test_a_meter_gives_the_steps_since_its_last_sample():
    source = """
        step(); ready()
        for _ in range(5): time.sleep(0.01); step()
        ready()
    """
    with script(source) as job:
        meter = StepMeter([job.pid])
        job.resume()
        steps = meter.sample()[job.pid]
        assert (steps.total, steps.count, len(steps.durations_ns)) == (6, 5, 5)
        assert min(steps.durations_ns) >= 10**7
        idle = meter.sample()[job.pid]
        assert (idle.count, idle.durations_ns, idle.stats().p50_ms) == (0, [], None)


def test_a_job_that_starts_later_is_found_and_leaves_nothing():
    meter = StepMeter()
    with script("step(); step(); ready()") as job:
        assert meter.sample()[job.pid].count == 2
    assert job.pid not in meter.sample()


def test_the_count_stays_exact_when_the_ring_overflows():
    with script(f"step(); ready(); [step() for _ in range({RING_MARKS * 2 + 5})]; ready()") as job:
        meter = StepMeter([job.pid])
        job.resume()
        steps = meter.sample()[job.pid]
    assert (steps.count, len(steps.ends_ns)) == (RING_MARKS * 2 + 5, RING_MARKS - 1)


def test_a_forked_child_has_marks_of_its_own_or_none():
    source = """
        step()
        quiet, marking = child(lambda: None), child(lambda: [step(), step(), step()])
        ready(quiet, marking, "memfd" in open(f"/proc/{quiet}/maps").read() and 1 or 0)
    """
    with script(source) as job:
        quiet, marking, quiet_holds_the_ring = job.numbers
        counts = {pid: marks.count for pid, marks in read_marks([job.pid, quiet, marking]).items()}
    assert (counts, quiet_holds_the_ring) == ({job.pid: 1, marking: 3}, 0)


@pytest.mark.parametrize(
    "obstacle",
    [
        "del os.memfd_create",
        "import fcntl, mmap, resource; resource.setrlimit(resource.RLIMIT_NOFILE, (3, 3))",
        "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))",
    ],
)
def test_a_step_is_harmless_where_it_cannot_be_published(obstacle):
    with script(f"{obstacle}; step(); step(); ready()") as job:
        assert read_marks([job.pid]) == {}


@pytest.mark.parametrize(
    "damage",
    [
        "steps._words[steps.FORMAT_WORD] = 99",
        "steps._words[steps.COUNT_WORD] = -1",
        "os.ftruncate(steps._descriptor, 10)",
        "import fcntl; os.dup2(os.pipe()[0], steps._descriptor); other = os.memfd_create('x'); "
        "fcntl.lockf(other, fcntl.LOCK_SH, steps._descriptor + 1, steps.LOCK_START)",
    ],
)
def test_a_damaged_ring_is_ignored(damage):
    with script(f"step(); {damage}; ready()") as job:
        assert read_marks([job.pid]) == {}


@pytest.mark.parametrize("nonsense", [-5, 0, 2**63 - 1])
def test_only_times_in_order_and_in_the_past_are_believed(nonsense):
    source = f"[step() for _ in range(5)]; steps._words[steps.FIRST_MARK_WORD + 2] = {nonsense}"
    with script(f"{source}; ready()") as job:
        first, second = read_marks([job.pid])[job.pid].times_ns
    assert 0 < first <= second < time.monotonic_ns()


def test_percentiles_are_by_nearest_rank():
    stats = step_stats(100, 4.0, [n * 10**6 for n in range(100, 0, -1)])
    assert (stats.per_second, stats.p50_ms, stats.p99_ms, stats.max_ms) == (25, 50, 99, 100)
