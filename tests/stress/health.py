"""How long the suite runs, and what must hold after every part of it."""

import contextlib
import os
import re
import subprocess
import time

from pyctl import sched
from pyctl.bpf import host
from scx_policies.policy import builtin_names
from stress.crowd import PATIENCE_S
from support.control import bpf_objects, sysfs, wait_until

SECONDS = float(os.environ.get("STRESS_SECONDS") or 20)  # on each kernel, set-up not counted
LONG = SECONDS >= 120
SHAPE = {"cpus": 4, "smt": 2, "nodes": 2} if LONG else {}
POLICIES = builtin_names()
_COMPLAINT = re.compile(r"WARNING:|BUG:|Oops|rcu.*stall|lockup|blocked for more|scheduler.*error")
# CPU hotplug on 6.12 logs these under the example scheduler too: see docs/kernels.md.
_FAULT_OF_6_12 = re.compile(r"WARNING: .*/deadline.c:\d+ (task_non_contending|inactive_task_timer)")


def kernel_complaints():
    """Those logged since the last call."""
    log = subprocess.run(["dmesg", "--read-clear"], capture_output=True, errors="replace").stdout
    judged = _FAULT_OF_6_12.sub("", log) if os.uname().release.startswith("6.12.") else log
    return log if _COMPLAINT.search(judged) else ""


@contextlib.contextmanager
def leaving_nothing():
    objects, pins = bpf_objects(), os.listdir(host.BPFFS)
    try:
        yield
    finally:
        sched.unload()
    assert sysfs("state") == "disabled"
    assert os.listdir(host.BPFFS) == pins
    with contextlib.suppress(AssertionError):
        wait_until(lambda: bpf_objects() <= objects)  # the kernel frees them after a grace period
    assert bpf_objects() <= objects


@contextlib.contextmanager
def above_the_crowd():
    """The test itself must not queue behind its storm. Its children are ordinary again."""
    os.sched_setscheduler(0, os.SCHED_FIFO | os.SCHED_RESET_ON_FORK, os.sched_param(2))
    try:
        yield
    finally:
        os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))


def endure(crowd, policies, seconds):
    """Swap through `policies` under the storm. Under each, every worker has to advance."""
    attachment, current = sysfs("enable_seq"), sched.status(details=False).policy
    crowd.release()
    for policy in policies:
        assert policy == current or sched.load(policy).swapped
        current, laps, started, last = policy, crowd.laps(), time.monotonic(), []
        while stuck := crowd.stuck_since(laps):
            assert time.monotonic() < started + PATIENCE_S, f"{policy} starves {stuck}"
            _assert_in_force(attachment)
            last = stuck
            time.sleep(0.1)
        print(f"{policy}: all advanced within {time.monotonic() - started:.1f} s, last {last}")
        time.sleep(max(0, started + seconds / len(policies) - time.monotonic()))
        _assert_in_force(attachment)
    print(f"laps: {crowd.laps()}")


def _assert_in_force(attachment):
    assert sysfs("state") == "enabled", sched.status(details=False)
    assert sysfs("enable_seq") == attachment
