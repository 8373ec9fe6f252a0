"""The unit under real systemd. The tests share one installation, since loads are slow."""

import subprocess
from pathlib import Path

import pytest

from pyctl import sched
from pyctl.deploy import systemd
from pyctl.processes import status_of
from support.control import as_nobody, eject, foreign_scheduler, scxctl, sysfs, wait_until

pytestmark = pytest.mark.vm(systemd=True, once=True)
CAP_PERFMON, CAP_BPF = 38, 39
LOAD_S = 300


def systemctl(*words):
    return subprocess.run(["systemctl", *words, "scxctl"], capture_output=True, text=True)


def unit(key):
    return systemctl("show", "--value", f"--property={key}").stdout.strip()


def journal():
    subprocess.run(["journalctl", "--sync"], check=True)
    return subprocess.check_output(["journalctl", "--output=cat", "--identifier=scxctl"], text=True)


def state():
    status = sched.status(details=False)
    return status.state, status.policy


def eject_and_see_it_return():
    eject()
    wait_until(lambda: sysfs("state") == "enabled", LOAD_S)
    assert state()[0] == "running"


@pytest.fixture(scope="module", autouse=True)
def installed():
    result = scxctl("service", "install", "trainer-boost", "--cgroup", "/jobs")
    assert result.exit_code == 0, result.output + journal()
    yield
    print(journal())
    scxctl("service", "uninstall")
    sched.unload()


def test_one_command_starts_it_with_two_capabilities_and_enables_it():
    assert (unit("ActiveState"), unit("UnitFileState")) == ("active", "enabled")
    assert Path("/etc/systemd/system/multi-user.target.wants/scxctl.service").exists()
    assert int(status_of(int(unit("MainPID")))["CapEff"], 16) == 1 << CAP_BPF | 1 << CAP_PERFMON
    assert sched.status().cgroups == ("/jobs",)
    assert as_nobody(state) == ("running", "trainer-boost")


def test_reload_swaps_without_detaching():
    attachment = sysfs("enable_seq")
    systemd.POLICY_FILE.write_bytes(b'\xef\xbb\xbfname = "edited"\r\nextends = "fair"\r\n')
    assert systemctl("reload").returncode == 0, journal()
    assert (state(), sysfs("enable_seq")) == (("running", "edited"), attachment)


def test_a_bad_policy_fails_the_reload_and_changes_nothing():
    systemd.POLICY_FILE.write_text('name = "broken"\nextnds = "fair"\n')
    assert systemctl("reload").returncode != 0
    assert (unit("ActiveState"), state()) == ("active", ("running", "edited"))
    assert "policy.toml:2" in journal()


def test_an_ejection_is_logged_and_the_last_good_policy_returns():
    eject_and_see_it_return()
    assert state() == ("running", "edited")
    assert "the kernel ejected the scheduler: disabled by sysrq-S" in journal()


@pytest.mark.slow
def test_repeated_ejections_leave_the_default_scheduler():
    systemd.POLICY_FILE.write_text('name = "edited"\nextends = "fair"\n')
    assert systemctl("restart").returncode == 0
    for _ in range(3):
        eject_and_see_it_return()
    eject()
    wait_until(lambda: unit("ActiveState") == "failed", LOAD_S)
    assert (state(), sysfs("state")) == (("ejected", "edited"), "disabled")
    for line in ("again in 1 s", "again in 5 s", "again in 15 s", "staying on the default"):
        assert line in journal()
    assert systemctl("restart").returncode == 0


@pytest.mark.slow
def test_a_killed_watcher_returns_and_the_policy_never_left():
    systemd.POLICY_FILE.write_text('name = "edited"\nextends = "fair"\n')
    attachment, watcher = sysfs("enable_seq"), unit("MainPID")
    systemctl("kill", "--signal=KILL")
    wait_until(lambda: unit("MainPID") not in ("0", watcher) and unit("SubState") == "running", 99)
    assert (state(), sysfs("enable_seq")) == (("running", "edited"), attachment)


def test_stop_unloads_and_uninstall_removes_the_unit():
    assert systemctl("stop").returncode == 0
    assert (state(), unit("ActiveState")) == (("off", None), "inactive")
    assert scxctl("service", "uninstall").exit_code == 0
    assert not list(systemd.UNIT.parent.rglob("scxctl*"))


@pytest.mark.slow
def test_an_install_that_cannot_start_leaves_things_as_they_were():
    assert scxctl("service", "uninstall").exit_code == 0
    before = systemd.POLICY_FILE.read_text()
    with foreign_scheduler():
        result = scxctl("service", "install", "trainer-shared")
        assert sysfs("state") == "enabled"
    assert result.exit_code == 1 and "another sched_ext scheduler" in journal()
    assert systemd.POLICY_FILE.read_text() == before and not systemd.UNIT.exists()
