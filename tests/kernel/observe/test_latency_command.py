"""Sessions of their own: filters, intervals, limits and cost."""

import json
import os
import signal
import subprocess
import sys
import time

import pytest

import pyctl
from pyctl.bench.programs import built
from pyctl.bpf import BpfObject
from pyctl.observe.observer import Observer
from support import observed
from support.control import Child, bpf_objects, scxctl, wait_until

pytestmark = pytest.mark.vm(cpus=1, icount=True, once=True)


def test_filters_intervals_and_a_hostile_name():
    with (
        observed.cgroup("jobs") as jobs,
        observed.cgroup("jobs/step") as step,
        observed.process(observed.HOSTILE_NAME) as both,
        observed.process("wrong_cgroup") as only_listed,
        observed.process("wrong_pid") as only_inside,
    ):
        observed.join(step, both)
        observed.join(step, only_inside)
        filters = ["--pid", both, "--pid", only_listed, "--cgroup", f"{jobs.parent}/jo*/"]
        timing = ["--duration", "0.6", "--interval", "0.2"]
        result = scxctl("latency", "--by", "comm", "--json", *filters, *timing)
    report = json.loads(result.stdout)
    (group,) = report["groups"]
    assert group["name"] == observed.HOSTILE_NAME.decode(errors="backslashreplace")
    counts = [interval["groups"][0]["count"] for interval in report["intervals"]]
    assert len(counts) == 3
    assert min(counts) > 30
    assert sum(counts) == group["count"]


def test_a_wait_older_than_the_session_shows_while_it_lasts_and_counts_when_it_ends():
    with observed.cgroup("held") as held, observed.hogs(1) as (hog,):
        observed.join(held, hog)
        (held / "cpu.max").write_text("1000 1000000")
        observed.resume([hog])
        time.sleep(0.1)
        with Observer("thread", pids=[hog]) as observer:
            began, during = time.monotonic(), observer.watch(0.55)
            (held / "cpu.max").write_text("max")
            time.sleep(0.02)
            after, elapsed = observer.read(), time.monotonic() - began
    assert [thread.tid for thread in during.starved] == [hog]
    assert during.usage == {}
    assert after.starved == ()
    assert after.select(bool).waits.max_us == pytest.approx(elapsed * 1e6, rel=0.15)


def test_what_a_full_table_cannot_hold_is_counted_as_dropped(monkeypatch):
    load = BpfObject.load
    monkeypatch.setattr(BpfObject, "load", lambda obj: (obj.resize("rows", 1), load(obj)))
    with observed.process("one") as one, observed.process("two") as two:
        report = pyctl.latency(0.3, by="thread", pids=[one, two])
    (kept,) = report.groups
    assert report.dropped == pytest.approx(kept.count, rel=0.2)


def test_in_a_pid_namespace_ids_are_its_own_and_ctrl_c_still_reports():
    script = 'while sleep 0.05; do :; done & exec "$0" -m pyctl latency --by thread --duration 1h'
    command = ["unshare", "--pid", "--fork", "--mount-proc", "sh", "-c", script, sys.executable]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with observed.process("outsider", signal.pause), subprocess.Popen(command, **pipes) as unshare:
        assert "only the threads of this pid namespace" in unshare.stderr.readline()
        time.sleep(0.3)
        (latency,) = observed.children_of(unshare.pid)
        os.kill(latency, signal.SIGINT)
        text = unshare.stdout.read()
    assert unshare.returncode == 0
    assert ", 0 dropped" in text
    assert "thread = sh/2 (pid 2, class other)" in text
    assert "thread = sleep/" in text
    assert f"/{os.getpid()} " not in text


def test_costs_less_than_runqlat_and_nothing_once_killed():
    def round_trip():
        """The best of three, since the kernel may still be freeing an earlier test's maps."""
        return min(float(subprocess.check_output([programs / "pingpong", "5"])) for _ in range(3))

    def observe():
        with Observer():
            os.write(tell, b"!")
            signal.pause()

    before = bpf_objects()
    ready, tell = os.pipe()
    with built() as programs:
        alone = round_trip()
        child = Child(observe)
        os.close(tell)
        assert os.read(ready, 1)
        ours = round_trip()
        os.kill(child.pid, signal.SIGKILL)
        child.result()
        wait_until(lambda: bpf_objects() <= before)
        afterwards = round_trip()
        with observed.runqlat():
            theirs = round_trip()
    print(f"us: {alone} alone, {ours} observed, {afterwards} afterwards, {theirs} with runqlat")
    assert alone * 1.02 < ours <= theirs
    assert afterwards == pytest.approx(alone, rel=0.02)
