"""Threads behind a real-time hog get their turns before the kernel ejects the scheduler."""

import operator
import os
import time

import pytest


@pytest.mark.vm(kernel="7.3")
def test_a_crowd_behind_a_real_time_hog_takes_brief_turns(crowd):
    """The kernel leaves them 50 ms a second. In whole slices, a round would take 40 s."""
    waiting = crowd.add("hog", 400, cpus={1})
    real_time = crowd.add("real-time", cpus={1})
    os.sched_setscheduler(real_time.pids[0], os.SCHED_FIFO, os.sched_param(1))
    crowd.settle(2)
    before = waiting.runtimes()
    for _ in range(25):
        time.sleep(1)
        if (starved := sum(map(operator.eq, before, waiting.runtimes()))) < 50:
            break
    assert starved < 50


@pytest.mark.vm(kernel="7.3")
def test_a_throttled_thread_does_not_cost_others_their_time_behind_a_real_time_hog(crowd):
    """The real-time one starts first: the other order is a limit, in docs/scheduler.md."""
    crowd.add("hog", cgroup=crowd.cgroup("tiny", limit=1), cpus={1})
    sleeper = crowd.add("sleeper", work=(20_000, 10), cpus={1})
    real_time = crowd.add("real-time", cpus={1})
    os.sched_setscheduler(real_time.pids[0], os.SCHED_FIFO, os.sched_param(1))
    time.sleep(2)
    real_time.release()
    time.sleep(0.5)
    crowd.settle(3)
    time.sleep(4)
    assert sleeper.wakeups() > 0
