"""`scxctl ab` on a live job."""

import json
import os
import signal

import pytest

from pyctl import sched
from pyctl.ab.job import Job
from pyctl.ab.service import Plan, ab
from scx_policies.errors import ScxError
from support.control import MINIMAL, eject, foreign_scheduler, scxctl

pytestmark = pytest.mark.vm(cpus=1, icount=True, once=True)


@pytest.fixture
def after_window(monkeypatch):
    """Runs an action once that many windows have been measured."""

    def schedule(count, action):
        divide, windows = Job.divide, []

        def counting(job, window):
            windows.append(window)
            if len(windows) == count:
                action()
            return divide(job, window)

        monkeypatch.setattr(Job, "divide", counting)

    return schedule


def test_it_finds_the_gain_on_a_crowded_guest(start, hogs, tmp_path):
    pid = start("steady", 1, 1)
    hogs(8)
    os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))  # or we would delay the trainer
    options = ["--rounds=3", "--window=0.15", "--json", "--html", tmp_path / "ab.html"]
    report = json.loads(scxctl("ab", "trainer-boost", "--pid", pid, *options).stdout)
    assert report["verdict"] == "faster"
    assert report["step_rate_change"]["low"] > 0.5
    assert report["candidate"]["latency"]["p99_us"] < report["baseline"]["latency"]["p99_us"] / 4
    assert report["neighbour_cpu_change"]["high"] < 0
    assert report["neighbours"][0]["comm"] == "hog"
    assert "trainer-boost is faster" in (tmp_path / "ab.html").read_text()
    assert (report["restored"], sched.status().state) == ("default", "off")


def test_it_takes_an_object_and_restores_a_confined_policy(start):
    sched.load("fair", cgroups=["/jobs/*"])
    before = sched.snapshot()
    report = ab(Plan(str(MINIMAL), start("steady", 0.1), rounds=2, window=0.1))
    assert report.candidate.scheduler == MINIMAL.name
    assert report.candidate.steps.count > 0
    assert sched.snapshot() == before


@pytest.mark.slow
def test_a_job_without_marks_has_an_unknown_rate(start):
    result = scxctl("ab", "default", "--pid", start("plain"), "--rounds=2", "--window=0.05")
    assert "step rate is unknown" in result.stdout
    assert "scx_policies.step()" in result.stderr


def test_ctrl_c_restores_and_reports_the_whole_rounds(start, after_window):
    after_window(5, lambda: os.kill(os.getpid(), signal.SIGINT))
    report = ab(Plan(str(MINIMAL), start("steady", 0.1), window=0.05))
    assert (report.rounds, sched.status().state) == (2, "off")
    assert "Interrupted after 2 of 8 rounds." in report.notes


@pytest.mark.slow
def test_the_jobs_end_restores(start, after_window):
    pid = start("steady", 0.1)
    after_window(1, lambda: os.kill(pid, signal.SIGKILL))
    with pytest.raises(ScxError, match="job ended"):
        ab(Plan(str(MINIMAL), pid, baseline=str(MINIMAL), window=0.05))
    assert sched.status().state == "off"


@pytest.mark.slow
def test_an_ejection_stops_it(start, after_window):
    after_window(1, eject)
    with pytest.raises(ScxError, match="ejected minimal"):
        ab(Plan(str(MINIMAL), start("steady", 0.1), baseline=str(MINIMAL), window=0.05))
    assert sched.status().state == "off"


def test_someone_elses_load_is_left_in_place(start, after_window):
    after_window(1, lambda: sched.load(MINIMAL))
    with pytest.raises(ScxError, match="someone else"):
        ab(Plan("default", start("steady", 0.1), window=0.05))
    assert sched.status().policy == MINIMAL.name


def test_another_scheduler_is_left_running(start):
    with foreign_scheduler():
        result = scxctl("ab", "trainer-boost", "--pid", start("steady", 0.1))
        assert (result.exit_code, sched.status().state) == (1, "foreign")
        assert "another sched_ext scheduler" in result.stderr
