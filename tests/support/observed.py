"""Workloads for the observer to watch, and the instruments that it is checked against."""

import contextlib
import operator
import os
import re
import signal
import subprocess
import time
from collections import Counter
from pathlib import Path

import pytest

from pyctl import processes
from pyctl.bench.programs import built
from support.control import wait_until

HOSTILE_NAME = b'\x1b[2J"\n\\\xff[b]\xc2\x9b'


def rename(name):
    Path("/proc/thread-self/comm").write_bytes(os.fsencode(name))


def nap_forever():
    while True:
        time.sleep(0.002)


def children_of(pid):
    return [int(child) for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


def join(cgroup, pid):
    (cgroup / "cgroup.procs").write_text(str(pid))


@contextlib.contextmanager
def process(name, work=nap_forever):
    """Forked, since starting Python is slow. Yields its pid once it has its name."""
    ready, tell = os.pipe()
    if not (pid := os.fork()):
        try:
            rename(name)
            os.close(tell)
            work()
        finally:
            os._exit(0)
    os.close(tell)
    os.read(ready, 1)
    os.close(ready)
    try:
        yield pid
    finally:
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)


@contextlib.contextmanager
def hogs(count, name="hog"):
    """Yields their pids. They are stopped, so that setting up costs no emulated spinning."""
    with built() as folder:
        command = [folder / "hogs", str(count), name]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as parent:
            try:
                parent.stdout.readline()
                pids = children_of(parent.pid)
                wait_until(lambda: all(processes.read_thread(p, p).comm == name for p in pids))
                stop(pids)
                yield pids
            finally:
                parent.kill()


def stop(pids):
    for pid in pids:
        os.kill(pid, signal.SIGSTOP)
    wait_until(lambda: all(processes.read_thread(pid, pid).state == "T" for pid in pids))


def resume(pids):
    for pid in pids:
        os.kill(pid, signal.SIGCONT)


@contextlib.contextmanager
def cgroup(path):
    folder = Path("/sys/fs/cgroup") / path
    (folder.parent / "cgroup.subtree_control").write_text("+cpu")
    folder.mkdir()
    try:
        yield folder
    finally:
        wait_until(lambda: "populated 0" in (folder / "cgroup.events").read_text())
        folder.rmdir()


def schedstat(pid):
    """Nanoseconds on a CPU, nanoseconds waiting for one, and the number of turns."""
    return [int(word) for word in Path(f"/proc/{pid}/task/{pid}/schedstat").read_text().split()]


@contextlib.contextmanager
def runqlat(*options):
    """bcc's tool, attached. The dict that it yields gets each thread's octaves at the end."""

    def links():
        assert tool.poll() is None, "runqlat failed"
        with contextlib.suppress(FileNotFoundError):
            return sum(
                "bpf_link" in os.readlink(fd) for fd in Path(f"/proc/{tool.pid}/fd").iterdir()
            )

    histograms = {}
    with subprocess.Popen(["/usr/sbin/runqlat", *options], stdout=subprocess.PIPE) as tool:
        try:
            wait_until(lambda: links() == 3, 120)
            yield histograms
        finally:
            tool.send_signal(signal.SIGINT)
        text = tool.stdout.read().decode(errors="replace")
    for section in text.split("tid = ")[1:]:
        rows = re.findall(r"-> \d+ +: (\d+)", section)
        histograms[int(section.split()[0])] = Counter(dict(enumerate(map(int, rows))))


def in_other_rows(buckets, rows):
    """How many waits runqlat has on the other side of a row's edge, from 16 us up.

    The tool that runs second reads the clock up to 1 us later, and on the instruction clock many
    waits are alike. So one that close to an edge may be on either side.
    """
    # The tools start and stop a wait or two apart, which would count at every higher edge.
    slack = abs(rows.total() - sum(bucket.count for bucket in buckets))
    misplaced = 0
    for octave in range(4, 32):
        surely = sum(bucket.count for bucket in buckets if bucket.high_us <= 2**octave - 1)
        perhaps = sum(bucket.count for bucket in buckets if bucket.low_us < 2**octave + 1)
        below = sum(count for row, count in rows.items() if row < octave)
        misplaced += max(surely - below - slack, below - perhaps - slack, 0)
    return misplaced


def assert_agreement(observer):
    """The three instruments agree on a thread that wakes behind hogs, and on a preempted hog."""
    with process("prompt") as prompt, process("queued") as queued, hogs(3) as spinners:
        os.sched_setscheduler(queued, os.SCHED_BATCH, os.sched_param(0))  # it never preempts
        pids = [prompt, queued, *spinners]
        stop(pids)
        with runqlat("--tids") as theirs:
            before = {pid: schedstat(pid) for pid in pids}
            observer.read()
            resume(pids)
            time.sleep(1)
            stop(pids)
            window = observer.read()
        after = {pid: schedstat(pid) for pid in pids}
    assert window.dropped == 0
    for name, pid in zip(("prompt", "queued", "hog"), pids, strict=False):
        ours = window.select(lambda source, pid=pid: source.tid == pid)
        cpu_ns, wait_ns, turns = map(operator.sub, after[pid], before[pid])
        seen, misplaced = theirs[pid].total(), in_other_rows(ours.waits.buckets(), theirs[pid])
        print(f"{name}: {ours.waits.count} waits, {ours.waits.total_ns} ns")
        print(f"  schedstat: {turns}, {wait_ns} ns; runqlat: {seen}, {misplaced} in other rows")
        assert turns > 30
        assert ours.waits.count == pytest.approx(turns, rel=0.1)
        assert ours.waits.count == pytest.approx(seen, rel=0.05)
        assert misplaced <= 0.05 * seen
        # schedstat leaves out the switch itself, which is all that `prompt` may wait for.
        if name != "prompt":
            assert ours.waits.total_ns == pytest.approx(wait_ns, rel=0.1)
        if name == "hog":
            assert ours.cpu_ns == pytest.approx(cpu_ns, rel=0.1)
