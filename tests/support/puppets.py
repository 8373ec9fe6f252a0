"""Real threads and processes that rename, fork, exec, move and exit on command."""

import contextlib
import ctypes
import os
import select
import shutil
import signal
import struct
import subprocess
import time
from dataclasses import replace
from pathlib import Path

from scx_policies.policy.matcher import Thread
from support.objects import program

CGROUPS = Path("/sys/fs/cgroup")
_PROGRAM = program(Path(__file__).with_name("puppet.c"))
_libc = ctypes.CDLL(None)


class Stage:
    """`facts` is what is true of each puppet, kept from the orders alone, by tid."""

    def __init__(self, folder):
        self._folder, self._cgroups = folder, []
        reaper = self.program("reaper", copy=True)
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(
            [reaper, "adopt"], stdin=pipe, stdout=pipe, bufsize=0, start_new_session=True
        )
        pid = self._answer()
        self.facts = {pid: Thread(pid, pid, b"reaper", os.getpid(), program=str(reaper))}
        self.reaper = Puppet(self, pid)

    def program(self, name, copy=False):
        """The puppet under another name. A copy is another program, and a link the same one."""
        path = self._folder / name
        if not path.exists():
            shutil.copy(_PROGRAM, path) if copy else path.symlink_to(_PROGRAM)
        return path

    def start(self, name="python", cgroup=None):
        return self.reaper.spawn(name, cgroup)

    def cgroup(self, path):
        directory = CGROUPS / path.lstrip("/")
        missing = [part for part in (directory, *directory.parents) if not part.exists()]
        for part in reversed(missing):
            part.mkdir()
            self._cgroups.append(part)
        return directory

    def order(self, tid, verb, text=b""):
        self._process.stdin.write(struct.pack("c255s", verb.encode(), os.fsencode(text)))
        assert _libc.tgkill(self.facts[tid].pid, tid, signal.SIGUSR1) == 0
        return self._answer()

    def update(self, field, value, **changes):
        chosen = [thread for thread in self.facts.values() if getattr(thread, field) == value]
        self.facts.update({thread.tid: replace(thread, **changes) for thread in chosen})

    def close(self):
        os.killpg(self._process.pid, signal.SIGKILL)
        self._process.communicate()
        for directory in reversed(self._cgroups):
            while directory.exists():
                try:
                    directory.rmdir()
                except OSError:  # its last process is still exiting
                    time.sleep(0.01)

    def _answer(self):
        assert select.select([self._process.stdout], [], [], 60)[0], "the puppet did not answer"
        return struct.unpack("i", self._process.stdout.read(4))[0]


class Puppet:
    def __init__(self, stage, tid):
        self._stage, self.tid, self.pid = stage, tid, stage.facts[tid].pid

    def name(self, name):
        self._stage.order(self.tid, "n", name)
        return self._set(comm=os.fsencode(name)[:15], inherited=False)

    def uid(self, uid):
        self._stage.order(self.tid, "u", str(uid))
        return self._set(uid=uid)

    def thread(self):
        return self._born(self._stage.order(self.tid, "t"))

    def fork(self):
        tid = self._stage.order(self.tid, "f")
        return self._born(tid, pid=tid, parent=self.pid)

    def exec(self, name, copy=False):
        """For a process with one thread."""
        path = self._stage.program(name, copy)
        self._stage.order(self.tid, "x", path)
        comm, program = os.fsencode(name)[:15], str(path.resolve())
        return self._set(comm=comm, inherited=False, forked=False, program=program)

    def spawn(self, name, cgroup=None, copy=False):
        child = self.fork()
        return (child.move(cgroup) if cgroup else child).exec(name, copy)

    def move(self, cgroup):
        (self._stage.cgroup(cgroup) / "cgroup.procs").write_text(str(self.pid))
        self._stage.update("pid", self.pid, cgroup=cgroup)
        return self

    def exit(self):
        """A main thread takes its whole process with it."""
        stage = self._stage
        if self.tid == self.pid:
            os.kill(self.pid, signal.SIGKILL)
            stage.update("parent", self.pid, parent=stage.reaper.pid)
        else:
            stage.order(self.tid, "q")
        stage.facts = {tid: t for tid, t in stage.facts.items() if self.tid not in (tid, t.pid)}
        while os.path.exists(f"/proc/{self.tid}"):
            time.sleep(0.001)

    def wake_every(self, microseconds):
        """It takes no more orders after this, or after `storm`."""
        self._stage.order(self.tid, "w", str(microseconds))
        return self

    def storm(self, name):
        self._stage.order(self.tid, "s", name)
        return self

    def _set(self, **changes):
        self._stage.facts[self.tid] = replace(self._stage.facts[self.tid], **changes)
        return self

    def _born(self, tid, **changes):
        facts = self._stage.facts
        facts[tid] = replace(facts[self.tid], tid=tid, inherited=True, forked=True, **changes)
        return Puppet(self._stage, tid)


def puppet_stage(folder):
    return contextlib.closing(Stage(folder))
