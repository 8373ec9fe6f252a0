"""Order among classes, and the bounds on what that order may cost the lower ones."""

import os
import subprocess
import time
from pathlib import Path

import pytest

from pyctl.bench import programs
from support.control import Child

pytestmark = pytest.mark.vm(cpus=1, icount=True)


def test_a_trainer_gets_most_of_the_cpu_and_every_hog_advances(crowd):
    trainer, feeder = crowd.add("trainer_main"), crowd.add("pt_data_worker")
    hogs = crowd.add("hog", 4)
    [trainer], [feeder], hogs = crowd.each_share(trainer, feeder, hogs)
    assert trainer > 0.9
    assert feeder > 0.007
    assert sum(hogs) > 0.03
    assert min(hogs) > 0.005


def test_feeders_run_before_neighbours(crowd):
    feeder, hogs = crowd.shares(crowd.add("pt_data_worker"), crowd.add("hog", 4), seconds=0.5)
    assert feeder > 0.9
    assert hogs > 0.03


def test_a_waking_trainer_preempts(crowd):
    crowd.add("hog", 4)
    crowd.add("pt_data_worker", 2)
    trainer = crowd.add("pt_autograd_0", work=(1000, 200))
    crowd.shares(seconds=0.5)
    assert trainer.wakeups() > 200
    assert trainer.mean_delay_ms() < 0.2


def test_a_poller_runs_after_feeders_but_before_neighbours(crowd):
    poller, hogs = crowd.add("NCCL Progress 0", work=["yield"]), crowd.add("hog", 2)
    assert crowd.shares(poller, hogs, seconds=0.1)[0] > 0.8
    polling, feeding = crowd.shares(poller, crowd.add("pt_data_worker"), seconds=0.5)
    assert feeding > 0.9
    assert polling > 0.002


def test_threads_of_a_class_share_by_nice_weight(crowd):
    plain, nicer = crowd.shares(crowd.add("hog"), crowd.add("hog", nice=5))
    assert 2.4 < plain / nicer < 3.8  # their weights are 1024 and 335


def test_a_sleeper_is_not_queued_behind_the_hogs(crowd):
    crowd.add("hog", 32)
    shell = crowd.add("shell", work=(20_000, 200))
    crowd.shares(seconds=0.5)
    assert shell.wakeups() > 15
    assert shell.worst_delay_ms() < 20  # a round of the hogs takes 160


@pytest.mark.parametrize("policy", ["trainer-boost", "trainer-shared"])
@pytest.mark.parametrize(("count", "work"), [(1, "spin"), (4, "yield"), (50, "spin")])
def test_the_last_class_wakes_within_100_ms(crowd, use, policy, count, work):
    use(policy)
    crowd.add("trainer_main", count, [work])
    crowd.add("hog", 32)
    shell = crowd.add("shell", work=(30_000, 300))
    crowd.settle(0.7)
    time.sleep(0.7)
    assert shell.wakeups() > 4
    assert shell.worst_delay_ms() < 100


def test_sleepers_do_not_starve_the_hogs_of_their_class(crowd):
    crowd.add("chatter", 30, work=(10_000, 500))
    assert crowd.shares(crowd.add("hog"))[0] > 0.015  # its fair part is 1/31


def test_nothing_waits_until_the_watchdog(crowd):
    """By weights and limits alone, these would wait for more than its 30 s."""
    crowd.add("trainer_main", 50)
    crowd.add("hog", 32)
    meek = crowd.add("hog", nice=19)
    throttled = crowd.add("hog", 100, cgroup=crowd.cgroup("tiny", weight=1, limit=1))
    crowd.settle(3)
    [meek], throttled = crowd.each_share(meek, throttled, seconds=13)
    assert meek > 0
    assert min(throttled) > 0
    assert sum(throttled) < 0.012


def test_bound_kernel_threads_are_never_held_up(crowd):
    crowd.add("trainer_main", 50)
    crowd.add("hog", 8)
    crowd.settle()
    refresh, worst = os.open(Path("/proc/sys/vm/stat_refresh"), os.O_WRONLY), 0
    for _ in range(30):
        time.sleep(0.003)
        start = time.monotonic()
        os.write(refresh, b"1")  # waits for a kworker on each CPU
        worst = max(worst, time.monotonic() - start)
    os.close(refresh)
    assert worst < 0.002


def test_a_running_thread_that_takes_the_name_is_boosted(crowd):
    crowd.add("hog", 4)
    crowd.settle()

    def share():
        start, used = time.monotonic(), time.thread_time()
        while time.thread_time() < used + 0.03:
            pass
        return 0.03 / (time.monotonic() - start)

    def before_and_after():
        before = share()
        Path("/proc/self/comm").write_text("trainer_main")
        share()
        return before, share()

    before, after = Child(before_and_after).result()
    assert before < 0.4
    assert after > 0.8


def test_two_threads_that_hand_the_cpu_to_each_other_hold_up_nobody(crowd):
    with programs.built() as folder, subprocess.Popen([folder / "pingpong", "60000"]) as pair:
        try:
            trainer = crowd.add("trainer_main", work=(1000, 100))
            crowd.shares(seconds=0.1)
            assert trainer.mean_delay_ms() < 0.08
            assert crowd.shares(crowd.add("hog"), seconds=0.1)[0] > 0.2
        finally:
            pair.kill()
