"""The four states, for root and for ordinary users, with a scheduler of one's own."""

import json
import os
import shutil

import pytest

import pyctl
from pyctl import sched
from pyctl.bpf import host
from pyctl.sched import changes, pins
from scx_policies.errors import ScxError
from support.control import (
    MINIMAL,
    MINIMAL_SOURCE,
    as_nobody,
    eject,
    foreign_scheduler,
    scxctl,
    sysfs,
)
from support.objects import compiled

pytestmark = pytest.mark.vm
FAILING_INIT = compiled(MINIMAL_SOURCE, "FAILING_INIT")
UNCHECKED = compiled(MINIMAL_SOURCE, "UNCHECKED_LOOKUP")


def seen():
    """State and policy, which root and an ordinary user must agree on. The user asks first."""
    user, root = as_nobody(pyctl.status), json.loads(scxctl("status", "--json").stdout)
    assert (user.state, user.policy, user.ejections) == (
        root["state"],
        root["policy"],
        root["ejections"],
    )
    return root["state"], root["policy"]


def test_status_tells_the_four_states_apart():
    assert seen() == ("off", None)
    pyctl.load("fair")
    assert seen() == ("running", "fair")
    eject()
    assert seen() == ("ejected", "fair")
    assert "sysrq" in pyctl.status().reason
    assert "sysrq" in as_nobody(pyctl.status).reason
    assert pyctl.unload().previous == "fair"
    assert seen() == ("off", None)
    assert pyctl.status().ejections == 1
    with foreign_scheduler():
        assert seen() == ("foreign", None)
        assert "minimal" in pyctl.status().reason


def test_a_foreign_scheduler_survives_our_stale_link():
    pyctl.load(MINIMAL)
    eject()
    assert "sysrq" in pyctl.status().reason
    with foreign_scheduler():  # of the same name, even
        assert seen() == ("foreign", None)
        refused = scxctl("load", "fair")
        assert refused.exit_code == 1
        assert "another sched_ext scheduler is running: minimal" in refused.stderr
        assert scxctl("unload").exit_code == 0
        assert pins.link_is_held()
        assert sysfs("state") == "enabled"
    assert "had been ejected" in pyctl.load(MINIMAL).warnings[0]
    assert seen() == ("running", "minimal.bpf.o")
    assert pyctl.status().ejections == 1


def test_a_scheduler_that_fails_to_start_leaves_the_old_one():
    pyctl.load(MINIMAL)
    before = sched.snapshot()

    with pytest.raises(ScxError, match=r"stopped minimal.bpf.o as it started.*init.*-12"):
        pyctl.load(FAILING_INIT)
    assert sched.snapshot() == before

    attachments = sysfs("enable_seq")
    rejected = scxctl("load", UNCHECKED)
    line = MINIMAL_SOURCE.read_text().split("\n").index("\t*count = 1;") + 1
    assert rejected.exit_code == 1
    assert f"minimal.bpf.c:{line}: *count = 1;" in rejected.stderr
    assert "invalid mem access" in rejected.stderr
    assert "BEGIN PROG LOAD LOG" in (host.RUN / "verifier-minimal.log").read_text()
    assert (sysfs("state"), sysfs("enable_seq")) == ("enabled", attachments)


@pytest.mark.vm(once=True)
def test_ordinary_users_change_nothing():
    umask = os.umask(0o077)
    try:
        pyctl.load(MINIMAL)
    finally:
        os.umask(umask)

    assert "needs root" in as_nobody(pyctl.unload)
    assert "needs root" in as_nobody(lambda: pyctl.load("fair"))
    assert seen() == ("running", "minimal.bpf.o")


@pytest.mark.vm(once=True)
def test_either_store_may_be_removed_by_hand():
    pyctl.load(MINIMAL)
    shutil.rmtree(host.RUN)
    assert pyctl.status().policy == "minimal.bpf.o"
    assert seen() == ("running", "minimal.bpf.o")

    shutil.rmtree(pins.FOLDER)
    pyctl.load(MINIMAL)
    assert seen() == ("running", "minimal.bpf.o")


@pytest.mark.vm(once=True)
def test_an_object_is_restored_after_its_file_has_gone(tmp_path):
    mine = shutil.copy(MINIMAL, tmp_path / "mine.bpf.o")
    pyctl.load(mine)
    os.unlink(mine)
    with sched.preserved():
        pyctl.unload()

    assert seen() == ("running", "mine.bpf.o")


@pytest.mark.vm(once=True)
@pytest.mark.parametrize(
    ("words", "service"), [(["load", MINIMAL], "apply"), (["unload"], "unload")]
)
def test_no_policy_can_starve_a_change(words, service, monkeypatch):
    during = []

    def change(*arguments):
        during.append(os.sched_getscheduler(0))
        return sched.Change(None, None)

    monkeypatch.setattr(changes, service, change)
    scxctl(*words)

    assert (during, os.sched_getscheduler(0)) == ([os.SCHED_RR], os.SCHED_OTHER)
