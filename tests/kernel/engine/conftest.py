import contextlib
import os
from pathlib import Path

import pytest

from pyctl import sched
from scx_policies.policy import parse_policy
from support.workers import Crowd


@pytest.fixture(scope="module")
def engine():
    """Loading is slow in a guest and swapping is not, so a module shares one load."""
    sched.load("trainer-boost")
    yield
    sched.unload()


@pytest.fixture
def use(engine):
    """Swaps to a built-in policy, or to trainer-boost with these lines of TOML added."""

    def swap(name="trainer-boost", changes=None, **confinement):
        text = f'name = "changed"\nextends = "{name}"\n{changes}'
        sched.load(parse_policy(text) if changes else name, **confinement)

    swap()
    return swap


@pytest.fixture
def crowd(use, tmp_path):
    """The test itself runs in real time, so that the crowd does not stretch its windows."""
    os.sched_setscheduler(0, os.SCHED_FIFO | os.SCHED_RESET_ON_FORK, os.sched_param(10))
    try:
        with contextlib.closing(Crowd(tmp_path)) as crowd:
            yield crowd
    finally:
        os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))
    state = Path("/sys/kernel/sched_ext/state").read_text()
    assert state == "enabled\n", sched.status().reason
