"""`scxctl why` as a user meets it, on two CPUs."""

import json
import os
import threading
import time
from pathlib import Path

import pytest

from pyctl.why.trace import Trace
from support.control import as_nobody, bpf_objects, scxctl, wait_until
from support.observed import children_of

pytestmark = pytest.mark.vm(once=True)


def why(pid, seconds=1):
    result = scxctl("why", pid, "--duration", seconds, "--json")
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def test_the_split_agrees_with_the_kernels_own_accounts(start, hogs, monkeypatch):
    pid, readings, wait = start("steady", 5, 5), [], Trace.wait
    hogs(4)

    def read_accounts():
        running, queued, _ = map(int, Path(f"/proc/{pid}/schedstat").read_text().split())
        readings.append((running / 1e9, queued / 1e9, time.monotonic()))

    monkeypatch.setattr(
        Trace, "wait", lambda trace: (read_accounts(), wait(trace), read_accounts())
    )
    split = why(pid, 4)["split"]
    running, queued, wall = (after - before for before, after in zip(*readings, strict=True))
    assert sum(split.values()) == pytest.approx(wall, rel=0.05)
    assert split["running"] == pytest.approx(running, abs=0.05 * wall)
    assert split["cpu_wait"] == pytest.approx(queued, abs=0.05 * wall)


def test_what_cannot_be_seen_is_unknown_and_nothing_is_left(hogs):
    (hog,) = children_of(hogs(1))
    before = bpf_objects()
    report = why(hog, 0.5)
    rank = report["ranks"][0]
    assert (report["split"]["gil"], report["steps"], rank["pinned_memory"]) == (None, None, None)
    assert set(rank["unknown"]) == {"gil", "pinned-memory", "steps"}
    assert report["split"]["running"] > report["seconds"] / 2
    wait_until(lambda: bpf_objects() <= before)


@pytest.mark.slow
def test_a_trainer_that_never_wakes_is_not_called_healthy(start):
    assert why(start("stuck"), 0.3)["verdict"] == "unknown"


@pytest.mark.slow
def test_a_job_that_ends_is_reported_at_once(start, monkeypatch):
    pid, wait = start("steady"), Trace.wait
    killer = threading.Timer(0.5, os.kill, (pid, 9))
    monkeypatch.setattr(Trace, "wait", lambda trace: (killer.start(), wait(trace)))
    report = why(pid, 300)
    assert report["seconds"] < 60
    assert "ended after" in report["ranks"][0]["notes"][-1]


def test_names_stay_text(start, hogs):
    pid = start("steady", 10, 0)
    hogs(6, b'\x1b[2J"\n\xff')
    text = scxctl("why", pid, "--duration", 1).stdout
    assert 'behind \\x1b[2J"\\n\\xff in cgroup /' in text
    assert max(map(len, text.splitlines())) <= 80


def test_refusals():
    assert "no process 4000000" in scxctl("why", 4000000).stderr
    assert "kernel thread" in scxctl("why", 2).stderr
    assert "sudo" in as_nobody(lambda: scxctl("why", 1).stderr)
