"""Every storm under every built-in policy, on one attachment that has to outlast them all."""

import os

import pytest

from pyctl import sched
from scx_policies.errors import ScxError
from stress.health import LONG, POLICIES, SECONDS, SHAPE, above_the_crowd, endure, leaving_nothing
from stress.storms import STORMS, many_at_once, renames
from support.control import MINIMAL, eject

pytestmark = pytest.mark.vm(**SHAPE, timeout=600 + SECONDS)


@pytest.fixture(scope="module", autouse=True)
def engine():
    with leaving_nothing():
        sched.load(POLICIES[int(os.uname().release[0]) % len(POLICIES)])  # varies by kernel
        yield


@pytest.fixture(autouse=True)
def loaded(engine):
    if sched.status(details=False).state != "running":  # one ejection fails one test
        sched.load("fair")


# The combined storm is left to `make stress`: it takes minutes on two emulated CPUs.
CASES = [
    pytest.param(storm, id=storm.__name__, marks=[pytest.mark.slow] * (storm is many_at_once))
    for storm in STORMS
]


@pytest.mark.parametrize("storm", CASES)
def test_the_policy_outlasts(storm, crowd):
    # From the policy that the last storm ended with. The short form swaps once in each storm.
    first = POLICIES.index(sched.status(details=False).policy)
    policies = (POLICIES * 2)[first:][: len(POLICIES) if LONG else 2]
    with above_the_crowd():
        storm(crowd)
        endure(crowd, policies, SECONDS / len(STORMS))


def test_an_object_with_bad_btf_leaves_the_policy_in_force(crowd, tmp_path):
    policy = sched.status(details=False).policy
    magic = b"\x9f\xeb\x01\x00"
    (tmp_path / "bad.bpf.o").write_bytes(MINIMAL.read_bytes().replace(magic, b"\0" * 4))
    renames(crowd)
    with above_the_crowd():
        with pytest.raises(ScxError, match="BTF"):
            sched.load(tmp_path / "bad.bpf.o")
        assert sched.status(details=False).policy == policy
        endure(crowd, [policy], 0)


def test_an_ejection_under_load_is_seen_and_harms_nobody(crowd):
    before = sched.status(details=False).ejections
    renames(crowd)
    with above_the_crowd():
        crowd.release()
        eject()
        status = sched.status()
    assert (status.state, status.ejections) == ("ejected", before + 1)
    assert "sysrq" in status.reason.lower()
    crowd.see_all_advance()
