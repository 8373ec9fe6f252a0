"""Changing the policy of an engine that keeps running."""

import os
import signal

import pytest

import pyctl
from pyctl import sched
from scx_policies.policy import load_policy
from support.control import Child, eject, policy_of, scxctl, wait_until

pytestmark = pytest.mark.vm(once=True)


@pytest.fixture(scope="module", autouse=True)
def engine():
    pyctl.load("fair")
    yield
    pyctl.unload()


@pytest.fixture(autouse=True)
def fair_runs():
    pyctl.load("fair")


def test_loads_at_once_end_with_one_of_them_whole():
    policies = [policy_of(f"p{size}", *"abcd"[:size]) for size in range(1, 5)]
    loaders = [Child(lambda mine=policy: sched.load(mine)) for policy in policies]
    changes = [loader.result() for loader in loaders]

    winner = sched.running_policy()
    assert winner in policies
    # Each took over from a different one, so they ran one after another.
    assert {change.previous for change in changes} | {winner.name} == {
        "fair",
        "p1",
        "p2",
        "p3",
        "p4",
    }
    with sched.engine() as pinned:
        assert pinned.globals.settings[pinned.generation & 1].nr_classes == len(winner.classes)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [("[[class]]\nnmae = 'a'", "nmae"), ("[[class]]\nname = 'a'\ncpus = '500'", "not online")],
)
def test_a_bad_policy_leaves_the_old_one(tmp_path, text, complaint):
    (tmp_path / "bad.toml").write_text(text)
    result = scxctl("load", tmp_path / "bad.toml")

    assert result.exit_code == 2
    assert complaint in result.stderr
    assert sched.running_policy() == load_policy("fair")


def test_a_dry_run_changes_nothing():
    revision = sched.revision()
    result = scxctl("load", "trainer-boost", "--dry-run")

    assert result.exit_code == 0
    assert "critical" in result.stdout
    assert sched.revision() == revision


def start_trial(length):
    def trial():
        result = scxctl("load", "trainer-boost", "--for", length)
        return result.exit_code, result.output

    child = Child(trial)
    wait_until(lambda: sched.status(details=False).trial_ends)
    return child


class TestTrial:
    def test_it_restores_the_policy_with_its_confinement(self):
        pyctl.load("fair", cgroups=["/jobs/*"])
        before = sched.snapshot()
        result = scxctl("load", "trainer-boost", "--for", "100ms")

        assert "Loaded trainer-boost" in result.stdout and "Restored fair" in result.stdout
        assert sched.snapshot() == before

    @pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGHUP, signal.SIGTERM])
    def test_a_signal_ends_it(self, stop):
        trial = start_trial("10m")
        assert pyctl.status().policy == "trainer-boost"
        os.kill(trial.pid, stop)

        assert trial.result()[0] == 128 + stop
        assert pyctl.status().policy == "fair"

    def test_a_second_trial_is_refused_and_a_plain_load_is_kept(self):
        trial = start_trial("10m")
        assert "already trying" in scxctl("load", "trainer-isolate", "--for", "1s").stderr
        pyctl.load("trainer-boost")

        assert "someone else ended the trial" in trial.result()[1]
        assert (pyctl.status().policy, pyctl.status().trial_ends) == ("trainer-boost", None)

    def test_an_ejection_ends_it(self):
        trial = start_trial("10m")
        with sched.lock():
            eject()
        exit_code, output = trial.result()

        assert exit_code == 1
        assert "sysrq" in output
        assert pyctl.status().policy == "fair"
