"""kill -9 before each step that changes the kernel, bpffs or /run."""

import itertools
import os
import signal

import pytest

import pyctl
from pyctl import sched
from pyctl.bpf import BpfObject, Link, host
from pyctl.bpf.handles import Handle
from pyctl.classify import kernel as classifier
from pyctl.sched import pins
from support.control import MINIMAL, Child, as_nobody, sysfs

pytestmark = pytest.mark.vm(once=True)
STEPS = [
    (Handle, "pin"),
    (Link, "detach"),
    (BpfObject, "attach_struct_ops"),
    (classifier, "stage"),
    (os, "replace"),
    (os, "unlink"),
]


@pytest.fixture(autouse=True)
def no_patience(monkeypatch):
    monkeypatch.setattr("pyctl.sched.state._CHANGE_S", 0)


def killed_at(moment, action):
    """Step N has the moments 2N, just before it, and 2N + 1, just after."""
    moments = itertools.count()

    def guarded(step):
        def run(*arguments):
            if next(moments) == moment:
                os.kill(os.getpid(), signal.SIGKILL)
            result = step(*arguments)
            if next(moments) == moment:
                os.kill(os.getpid(), signal.SIGKILL)
            return result

        return run

    def doomed():
        for owner, name in STEPS:
            setattr(owner, name, guarded(getattr(owner, name)))
        return action()

    result = Child(doomed).result()
    assert result == signal.SIGKILL or isinstance(result, sched.Change), result
    return result == signal.SIGKILL


def checked_state():
    user, root = as_nobody(pyctl.status), pyctl.status()
    assert user.state == root.state == {"enabled": "running", "disabled": "off"}[sysfs("state")]
    assert user.policy == root.policy or "interrupted" in user.reason
    return root.state


def test_load():
    states = []
    for moment in itertools.count(1, 2):
        if not killed_at(moment, lambda: pyctl.load(MINIMAL)):
            break
        states.append(checked_state())
        if states[-1] == "running":  # otherwise the next load meets what this one left
            pyctl.unload()
    assert set(states) == {"off", "running"}


def test_unload():
    states = []
    for moment in itertools.count(1, 2):
        pyctl.load(MINIMAL)
        if not killed_at(moment, pyctl.unload):
            break
        states.append(checked_state())
        pyctl.unload()
        assert os.listdir(host.BPFFS) == []
    assert set(states) == {"off", "running"}


def test_swap():
    outcomes = set()
    pyctl.load("fair")
    for moment in itertools.count():
        if not killed_at(moment, lambda: pyctl.load("trainer-boost")):
            break
        assert checked_state() == "running"
        with sched.engine() as engine:
            in_kernel = engine.globals.settings[engine.generation & 1].nr_classes
            assert in_kernel == len(engine.policy.classes)
            outcomes.add(engine.policy.name)
        assert pyctl.load("fair").swapped
        assert len(pins.generations()) == 1
    assert outcomes == {"fair", "trainer-boost"}
