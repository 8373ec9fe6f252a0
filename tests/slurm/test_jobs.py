"""Real srun jobs under the hook that `scxctl slurm install` writes."""

import contextlib
import json
import os
import socket
import subprocess
from pathlib import Path

import pytest

from pyctl import sched
from pyctl.bpf import host
from pyctl.deploy import slurm
from pyctl.processes import ProcessTree, command_of
from slurm import cluster
from support.control import bpf_objects, foreign_scheduler, scxctl, sysfs, wait_until

pytestmark = [pytest.mark.slow, pytest.mark.vm(once=True, timeout=1200)]
WAIT_S = 240
TRAINER = "printf trainer_main >/proc/$$/comm; echo $$; read line; true"


class Job:
    """One task that calls itself trainer_main, until it is told to end."""

    def __init__(self, *options):
        command = [
            "srun",
            "--unbuffered",
            "--uid=nobody",
            "--chdir=/",
            *options,
            "sh",
            "-c",
            TRAINER,
        ]
        self._srun = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.pid = int(self._srun.stdout.readline())

    @property
    def class_(self):
        [thread] = json.loads(scxctl("ps", "--json", "--pid", self.pid).stdout)["threads"]
        return thread["class"]

    def end(self):
        self._srun.communicate(b"\n", WAIT_S)
        assert self._srun.returncode == 0


def hooks_are_done():
    return not any("pyctl" in command_of(pid) for pid in ProcessTree().processes)


def boosted_jobs():
    return len(set(sched.status(details=False).cgroups) - {slurm.SIGNATURE})


def wait_for_idle_node():
    wait_until(lambda: cluster.node_state() == "idle" and hooks_are_done(), WAIT_S)
    assert not os.listdir(slurm.JOBS)


@pytest.fixture(scope="module", autouse=True)
def node():
    installed = json.loads(scxctl("slurm", "install", "--json").stdout)
    with cluster.running(installed["slurm_conf"]):
        yield


@pytest.fixture
def syslog():
    """The guest has no syslog daemon. Calling the fixture gives what was logged so far."""
    lines = []

    def read():
        with contextlib.suppress(BlockingIOError):
            while True:
                lines.append(listener.recv(4096).decode())
        return "\n".join(lines)

    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as listener:
        listener.bind("/dev/log")
        yield read
        print(read())
    Path("/dev/log").unlink()


def test_overlapping_jobs_get_their_classes_and_leave_nothing(syslog):
    before = bpf_objects()
    plain = Job()
    assert sysfs("state") == "disabled"
    first = Job("--comment=scx-boost")
    wait_until(hooks_are_done, WAIT_S)
    assert (first.class_, plain.class_, boosted_jobs()) == ("critical", "other", 1)

    attachment = sysfs("enable_seq")
    second = Job("--constraint=scx-boost")
    wait_until(hooks_are_done, WAIT_S)
    assert (first.class_, second.class_, plain.class_) == ("critical", "critical", "other")
    first.end()
    wait_until(lambda: boosted_jobs() == 1, WAIT_S)
    assert (second.class_, plain.class_, sysfs("enable_seq")) == ("critical", "other", attachment)

    second.end()
    wait_until(lambda: sched.status().state == "off", WAIT_S)
    plain.end()
    wait_for_idle_node()
    assert not (host.BPFFS / "scxctl").exists()
    wait_until(lambda: bpf_objects() <= before)
    assert "no job is boosted" in syslog()


def test_a_job_runs_and_the_node_stays_up_when_we_cannot_load(syslog):
    with foreign_scheduler():
        job = Job("--comment=scx-boost")
        wait_until(hooks_are_done, WAIT_S)
        job.end()
        wait_for_idle_node()
        assert sched.status().state == "foreign"
    assert "another sched_ext scheduler is running" in syslog()


def test_scxctl_run_starts_each_rank():
    ranks = ["srun", "--ntasks=2", "scxctl", "run", "--", "printenv"]
    done = subprocess.run([*ranks, "SLURM_LOCALID", "NCCL_SET_THREAD_NAME"], capture_output=True)
    assert sorted(done.stdout.split()) == [b"0", b"1", b"1", b"1"], done.stderr
    assert done.stderr.count(b"unbound") == 1


def test_an_operators_own_load_is_left_alone(syslog):
    sched.load("fair")
    job = Job("--comment=scx-boost")
    wait_until(hooks_are_done, WAIT_S)
    job.end()
    wait_for_idle_node()
    assert (sched.status().policy, sched.status().cgroups) == ("fair", ())
    assert "stays as it is" in syslog()
