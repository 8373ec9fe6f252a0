"""The processes of one storm: start them, see that each advances, and remove them all."""

import contextlib
import mmap
import os
import signal
import subprocess
import traceback
from pathlib import Path

from pyctl.cgroups import require_tree
from scx_policies import name_thread
from support.control import wait_until
from support.observed import children_of, schedstat

PATIENCE_S = 90  # beyond any watchdog time-out, so that a stall shows as an ejection
_MOST_WORKERS = 512


def _childrens_cpu_times(pid):
    times = []
    with contextlib.suppress(OSError):  # they come and go
        for child in children_of(pid):
            times.append(schedstat(child)[0])
            times += _childrens_cpu_times(child)
    return times


class Crowd:
    def __init__(self, programs, folder):
        self.programs, self.folder = programs, folder
        self.cpus = sorted(os.sched_getaffinity(0))
        self.undo = contextlib.ExitStack()
        self._tree = require_tree()
        self._laps = memoryview(mmap.mmap(-1, 8 * _MOST_WORKERS)).cast("Q")
        self._workers, self._commands = {}, []
        self.through_children = False  # whether a worker also advances when its children run
        self.root = self._tree.directory("/stress")
        self.enable_controllers(self._tree.mount)
        self.root.mkdir()
        self.enable_controllers(self.root)
        self.home = self.cgroup("home")

    @staticmethod
    def enable_controllers(cgroup):
        (cgroup / "cgroup.subtree_control").write_text("+cpu +cpuset +memory")

    def cgroup(self, name, **settings):
        (self.root / name).mkdir(parents=True)
        for key, value in settings.items():
            (self.root / name / key.replace("_", ".", 1)).write_text(value)
        return self.root / name

    def set(self, path, value, afterwards):
        """Change a setting of the kernel for the length of the storm."""
        Path(path).write_text(value)
        self.undo.callback(Path(path).write_text, afterwards)

    def repeat(self, step, name="worker", cpu=None, cgroup=None, prepare=None):
        """A process that calls `step` for ever, once released. Each call that returns is a lap."""
        index = len(self._workers)
        if pid := os.fork():
            self._workers[pid] = f"{name} ({step.__name__})"
            assert os.WIFSTOPPED(os.waitpid(pid, os.WUNTRACED)[1])
            return pid
        try:
            ((cgroup or self.home) / "cgroup.procs").write_text("0")
            name_thread(name)
            if cpu is not None:
                os.sched_setaffinity(0, {cpu})
            if prepare:
                prepare()
            os.kill(os.getpid(), signal.SIGSTOP)
            while True:
                step()
                self._laps[index] += 1
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)

    def command(self, *words, cgroup=None, prepare=None):
        def enter():
            ((cgroup or self.home) / "cgroup.procs").write_text("0")
            if prepare:
                prepare()

        command = subprocess.Popen(
            [str(word) for word in words],
            cwd=self.folder,
            stdout=subprocess.PIPE,
            start_new_session=True,
            preexec_fn=enter,
        )
        self._commands.append(command)
        return command

    def hogs(self, count, name, **options):
        """They have no laps. If one starves, the watchdog tells."""
        hogs = self.command(self.programs / "hogs", count, name, **options)
        assert hogs.stdout.readline() == b"started\n"
        os.killpg(hogs.pid, signal.SIGSTOP)

    def release(self):
        """All start together, since starting in the midst of a storm would take minutes."""
        for pid in self._workers:
            os.kill(pid, signal.SIGCONT)
        for command in self._commands:
            os.killpg(command.pid, signal.SIGCONT)

    def members(self, cgroup=None):
        return [int(tid) for tid in ((cgroup or self.home) / "cgroup.threads").read_text().split()]

    def laps(self):
        laps = list(self._laps[: len(self._workers)])
        if self.through_children:
            return list(zip(laps, map(_childrens_cpu_times, self._workers), strict=True))
        return laps

    def stuck_since(self, laps):
        """The workers that have finished no lap since."""
        for pid, name in self._workers.items():
            assert not os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT), (
                f"{name} died"
            )
        for command in self._commands:
            assert command.poll() is None, f"{command.args} ended with {command.returncode}"
        pairs = zip(self._workers.values(), laps, self.laps(), strict=True)
        return [name for name, before, now in pairs if now == before]

    def see_all_advance(self):
        laps = self.laps()
        wait_until(lambda: not self.stuck_since(laps), PATIENCE_S)

    def disperse(self):
        for limit in self.root.glob("*/cpu.max"):
            with contextlib.suppress(OSError):  # a storm may be removing that cgroup
                limit.write_text("max")  # even dying takes CPU time
        (self.root / "cgroup.kill").write_text("1")
        events = self.root / "cgroup.events"
        wait_until(lambda: "populated 0" in events.read_text(), PATIENCE_S)
        for pid in self._workers:
            os.waitpid(pid, 0)
        for command in self._commands:
            command.communicate()
        self.undo.close()
        for cgroup in reversed(list(self._tree.walk("/stress"))):
            self._tree.directory(cgroup.path).rmdir()
