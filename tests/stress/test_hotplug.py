"""A CPU has to get out, and to come back whole."""

import os
import re
from pathlib import Path

import pytest

from pyctl import sched
from scx_policies import named
from stress.health import LONG, SHAPE
from stress.storms import nap, spin
from support.control import wait_until

pytestmark = pytest.mark.vm(**SHAPE, timeout=300)


def irq_work_interrupts():
    counts = re.search(r"IWI:([\d ]+)", Path("/proc/interrupts").read_text())[1]
    return [int(count) for count in counts.split()]


def test_a_cpu_that_returns_still_runs_irq_work(crowd):
    """Kicks travel that way, and so does the kernel's own ejection of a scheduler."""
    sched.load("trainer-boost")
    cpu = crowd.cpus[-1]
    switch = Path(f"/sys/devices/system/cpu/cpu{cpu}/online")
    crowd.set(switch, "1", "1")
    rivals = [crowd.repeat(spin) for _ in range(2)]  # a kick ends each of their turns
    for _ in crowd.cpus:
        crowd.repeat(nap, "trainer_main")
        crowd.repeat(spin)
    crowd.release()
    with named("trainer_main"):
        for _ in range(100 if LONG else 20):
            switch.write_text("0")
            switch.write_text("1")
            for pid in rivals:
                os.sched_setaffinity(pid, {cpu})
            before = irq_work_interrupts()[cpu]
            wait_until(lambda before=before: irq_work_interrupts()[cpu] > before, 10)
