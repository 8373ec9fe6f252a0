"""kill -9 of scxctl at random moments of load, swap and unload."""

import os
import random
import signal
import time

import pytest

from pyctl import sched
from pyctl.bpf import host
from stress.health import LONG, POLICIES, SECONDS, SHAPE, leaving_nothing
from support.control import Child, as_nobody, scxctl, sysfs

pytestmark = pytest.mark.vm(**SHAPE, once=not LONG, timeout=1200 + SECONDS)
ROUNDS = max(1, round(SECONDS / 100))
CHANGES = {"load": ("load", "trainer-boost"), "swap": ("load", "fair"), "unload": ("unload",)}


def timed(words):
    started = time.monotonic()
    assert Child(lambda: scxctl(*words).exit_code).result() == 0
    return time.monotonic() - started


def killed_after(seconds, words):
    child = Child(lambda: scxctl(*words).exit_code)
    time.sleep(seconds)
    os.kill(child.pid, signal.SIGKILL)
    return child.result() == signal.SIGKILL


def true_status():
    status = sched.status()
    # An unpinned link goes when the kernel gets round to it, so look again if sysfs moved on.
    if status.state != "running" and sysfs("state") != "disabled":
        status = sched.status()
    assert status.state == ("running" if sysfs("state") == "enabled" else "off")
    assert as_nobody(lambda: sched.status().state) == status.state
    if status.state == "running":
        assert status.policy in POLICIES
        with sched.engine() as engine:
            assert engine.globals.settings[engine.generation & 1].nr_classes == len(status.classes)
    return status


def test_status_is_true_and_the_next_change_succeeds():
    kills = 0
    with leaving_nothing():
        takes = {change: timed(words) for change, words in CHANGES.items()}
        for _ in range(ROUNDS):
            # A load spends most of its time in the verifier; its end is where things change.
            late = takes["load"] * random.uniform(0.7, 1.1)
            kills += killed_after(late, CHANGES["load"])
            true_status()
            for _ in range(3):
                timed(CHANGES["load"])
                kills += killed_after(takes["swap"] * random.random(), CHANGES["swap"])
                assert true_status().policy in ("trainer-boost", "fair")
            kills += killed_after(takes["unload"] * random.random(), CHANGES["unload"])
            true_status()
            timed(CHANGES["unload"])
            assert not (host.BPFFS / "scxctl").exists()
    print(f"{kills} of {5 * ROUNDS} kills landed; untouched, the commands take {takes}")
    assert kills
