"""What a waker saves by skipping the lanes, and what that must not cost it."""

import ctypes
import os
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import scx_policies

LIBC = ctypes.CDLL(None)
TIMER_ABSTIME, PR_SET_TIMERSLACK = 1, 29

two_nodes = pytest.mark.vm(cpus=8, smt=2, nodes=2, gpus=(1, 0))


def irq_work_interrupts():
    lines = Path("/proc/interrupts").read_text().splitlines()
    [line] = [line for line in lines if "IRQ work" in line]
    return int(line.split()[1])


def sleep_until(nanoseconds):
    LIBC.prctl(PR_SET_TIMERSLACK, 1)
    moment = (ctypes.c_long * 2)(*divmod(nanoseconds, 10**9))
    LIBC.clock_nanosleep(time.CLOCK_MONOTONIC, TIMER_ABSTIME, moment, None)


@pytest.mark.vm(cpus=1, icount=True)
@pytest.mark.parametrize("in_cgroups", [False, True])
def test_preempting_a_lower_class_takes_no_interrupt(crowd, in_cgroups):
    crowd.add("hog", 4, cgroup=in_cgroups and crowd.cgroup("others"))
    trainer = crowd.add("trainer_main", work=(300, 200), cgroup=in_cgroups and crowd.cgroup("job"))
    crowd.settle(0.1)
    before = irq_work_interrupts()
    time.sleep(0.2)
    assert trainer.wakeups() > 200
    assert irq_work_interrupts() - before < trainer.wakeups() / 4


@two_nodes
def test_a_trainer_leaves_when_a_real_time_thread_wakes_in_the_same_instant(crowd):
    def trainer(moment):
        scx_policies.name_thread("trainer_main")
        os.sched_setaffinity(0, {4})
        os.sched_setaffinity(0, {4, 6})
        sleep_until(moment - 1)
        return LIBC.sched_getcpu()

    def real_time(moment, training):
        os.sched_setaffinity(0, {4})
        os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(1))
        sleep_until(moment)
        while not training.done() and time.monotonic_ns() < moment + 3 * 10**9:
            pass

    for cpu in (4, 6):
        crowd.add("hog", cpus={cpu})
    crowd.settle()
    for _ in range(3):
        moment = time.monotonic_ns() + 10**9
        with ThreadPoolExecutor(2) as threads:
            training = threads.submit(trainer, moment)
            threads.submit(real_time, moment, training).result()
        assert training.result() == 6


@two_nodes
def test_loading_uses_nothing_that_the_kernel_calls_deprecated(engine):
    assert "cpu_acquire/release" not in subprocess.check_output("dmesg", text=True)
