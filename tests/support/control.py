"""Helpers for tests of load, unload and status. They fork, since starting Python is slow."""

import contextlib
import ctypes
import os
import pickle
import signal
import time
from pathlib import Path

from click.testing import CliRunner

from pyctl.bpf import BpfObject, host
from pyctl.cli import scxctl as _scxctl
from scx_policies.policy import parse_policy
from support.objects import compiled

MINIMAL_SOURCE = Path(__file__).with_name("minimal.bpf.c")
MINIMAL = compiled(MINIMAL_SOURCE)
NOBODY = 65534


def scxctl(*words):
    return CliRunner().invoke(_scxctl, list(map(str, words)), catch_exceptions=False)


def policy_of(name, *comms):
    """One class for each name, in this order, and a last one."""
    classes = [f'[[class]]\nname = "{comm}"\nmatch = [{{ comm = "{comm}" }}]' for comm in comms]
    return parse_policy("\n".join([f'name = "{name}"', *classes, '[[class]]\nname = "rest"']))


def sysfs(name):
    return (host.SCHED_EXT / name).read_text().strip()


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)


def eject():
    Path("/proc/sysrq-trigger").write_text("S")
    wait_until(lambda: sysfs("state") == "disabled")


@contextlib.contextmanager
def foreign_scheduler():
    with BpfObject(MINIMAL) as foreign:
        foreign.load()
        foreign.attach_struct_ops("minimal_ops")
        yield


class Child:
    """Runs a function in a forked process."""

    def __init__(self, function):
        self._pipe, writer = os.pipe()
        self.pid = os.fork()
        if not self.pid:
            try:
                os.write(writer, pickle.dumps(function()))
            except BaseException as error:
                os.write(writer, pickle.dumps(repr(error)))
            finally:
                os._exit(0)
        os.close(writer)

    def result(self):
        """What it returned, the repr of what it raised, or the signal that killed it."""
        with open(self._pipe, "rb") as pipe:
            raw = pipe.read()
        code = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
        return signal.Signals(-code) if code < 0 else pickle.loads(raw)


@contextlib.contextmanager
def spinner(name, cgroup=None, uid=0):
    """A process of that name that spins. Gives its pid."""

    def spin():
        os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))
        if cgroup:
            (cgroup / "cgroup.procs").write_text("0")
        Path("/proc/self/comm").write_text(name)
        os.setuid(uid)
        while True:
            pass

    child = Child(spin)
    try:
        wait_until(lambda: Path(f"/proc/{child.pid}/comm").read_text() == f"{name}\n")
        yield child.pid
    finally:
        os.kill(child.pid, signal.SIGKILL)
        child.result()


@contextlib.contextmanager
def new_cgroup(name, cpu_max="max"):
    root = Path("/sys/fs/cgroup")
    (root / "cgroup.subtree_control").write_text("+cpu")
    (root / name).mkdir()
    try:
        (root / name / "cpu.max").write_text(cpu_max)
        yield root / name
    finally:
        (root / name).rmdir()


def as_nobody(function):
    def demoted():
        os.setgid(NOBODY)
        os.setuid(NOBODY)
        return function()

    return Child(demoted).result()


def bpf_objects():
    """The ids of every program, map and link in the kernel."""
    libbpf, found = ctypes.CDLL("libbpf.so.1"), set()
    for kind in ("prog", "map", "link"):
        last = ctypes.c_uint32()
        while getattr(libbpf, f"bpf_{kind}_get_next_id")(last, ctypes.byref(last)) == 0:
            found.add((kind, last.value))
    return found
