"""Jobs to diagnose, and neighbours for them."""

import contextlib
import json
import os
import signal
import subprocess
import sys

import pytest

from pyctl.bench import programs
from support import python313, trainers


def pytest_collection_finish(session):
    wanted = any("python313_root" in item.fixturenames for item in session.items)
    if wanted and not python313.ROOT.exists():
        python313.fetch()


@pytest.fixture
def python313_root():
    return python313.ROOT


@pytest.fixture(scope="package")
def forker():
    """One Python that forks every job, so that torch is imported at most once."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, trainers.__file__], **pipes) as process:
        yield process


@pytest.fixture(autouse=True)
def ahead_of_the_jobs():
    """Queueing behind the jobs would only make a test slower."""
    os.sched_setscheduler(0, os.SCHED_FIFO | os.SCHED_RESET_ON_FORK, os.sched_param(1))
    yield
    os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))


@pytest.fixture
def groups():
    """Process groups to kill after the test."""
    leaders = []
    yield leaders
    for leader in leaders:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(leader, signal.SIGKILL)


@pytest.fixture
def start(forker, groups):
    """Starts a job from support.trainers, and gives its pid once it has made some steps."""

    def start(*words):
        print(json.dumps(words, default=str), file=forker.stdin, flush=True)
        groups.append(int(forker.stdout.readline()))
        return groups[-1]

    return start


@pytest.fixture
def spawn(groups):
    """Starts a command, and gives its pid once it has printed a line."""
    processes = []

    def spawn(*command):
        processes.append(subprocess.Popen(command, stdout=subprocess.PIPE, process_group=0))
        groups.append(processes[-1].pid)
        assert processes[-1].stdout.readline()
        return groups[-1]

    yield spawn
    for process in processes:
        with process:
            os.killpg(process.pid, signal.SIGKILL)


@pytest.fixture
def hogs(spawn):
    with programs.built() as folder:
        yield lambda count, name="hog": spawn(folder / "hogs", str(count), name)
