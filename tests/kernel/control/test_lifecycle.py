"""Loading and unloading the engine, and what status then shows."""

import json
import os

import pytest

import pyctl
from pyctl.bpf import host, object_path
from pyctl.bpf.maps import pin_bytes, pinned_bytes
from pyctl.sched import pins
from support.control import (
    MINIMAL,
    bpf_objects,
    eject,
    new_cgroup,
    scxctl,
    sysfs,
    wait_until,
)

pytestmark = pytest.mark.vm


@pytest.mark.vm(timeout=1800)
def test_twenty_cycles_leave_nothing_behind():
    before, attachments = bpf_objects(), int(sysfs("enable_seq"))
    for _ in range(20):
        pyctl.load("trainer-boost")
        assert sysfs("state") == "enabled"
        assert bpf_objects() - before
        pyctl.unload()
        assert sysfs("state") == "disabled"
        assert os.listdir(host.BPFFS) == []

    assert int(sysfs("enable_seq")) == attachments + 20
    wait_until(lambda: bpf_objects() <= before)  # the kernel frees them after a grace period


@pytest.mark.vm(once=True)
def test_limits_that_would_not_hold_need_force(monkeypatch):
    monkeypatch.setattr("pyctl.sched.cpu_limits.kernel_shows_limits", lambda: False)
    with new_cgroup("tight", "10000 100000"):
        for source in ("fair", MINIMAL):
            refused = scxctl("load", source)
            assert refused.exit_code == 1
            assert "/tight" in refused.stderr and "--force" in refused.stderr
        assert sysfs("state") == "disabled"

        forced = scxctl("load", MINIMAL, "--force")
        assert forced.exit_code == 0
        assert "/tight" in forced.stderr


@pytest.mark.vm(once=True)
def test_another_releases_engine_is_read_and_replaced(tmp_path, monkeypatch):
    (tmp_path / "sched.bpf.o").write_bytes(object_path("sched").read_bytes() + b"another build")
    with monkeypatch.context() as other_release:
        other_release.setattr("pyctl.bpf.objects.OBJECTS", tmp_path)
        pyctl.load("trainer-boost")
    record = json.loads(pinned_bytes(pins.FOLDER / "record-1"))
    (pins.FOLDER / "record-1").unlink()
    pin_bytes(pins.FOLDER / "record-1", json.dumps(record | {"unknown": 1}).encode())
    pin_bytes(pins.FOLDER / "unknown", b"something that only it pins")

    status = pyctl.status()
    assert (status.policy, status.classes[0].name) == ("trainer-boost", "critical")
    (pins.FOLDER / "maps/cpu_states").unlink()
    assert (pyctl.status().policy, pyctl.status().classes) == ("trainer-boost", [])

    change = pyctl.load("fair")
    assert (change.previous, change.swapped) == ("trainer-boost", False)
    assert not (pins.FOLDER / "unknown").exists()

    monkeypatch.setattr("pyctl.bpf.objects.OBJECTS", tmp_path)
    eject()
    assert "sysrq" in pyctl.status().reason
    pyctl.unload()
    assert os.listdir(host.BPFFS) == []
