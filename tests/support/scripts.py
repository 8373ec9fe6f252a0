"""Small Python processes for a test to look at from outside."""

import contextlib
import os
import signal
import subprocess
import sys
import textwrap

PRELUDE = """
import os, sys, threading, time
from scx_policies import name_thread, step, steps
def ready(*words):
    print(*words, flush=True)
    sys.stdin.readline()
def child(function):
    done, tell = os.pipe()
    if not (pid := os.fork()):
        function()
        os.write(tell, b"x")
        time.sleep(600)
    os.read(done, 1)
    return pid
def thread(function):
    done = threading.Event()
    run = threading.Thread(target=lambda: (function(), done.set(), time.sleep(600)), daemon=True)
    run.start()
    done.wait()
    return run.native_id
"""


class Script:
    """`numbers` is what it passed to its latest `ready`, where it waits for `resume`."""

    def __init__(self, process):
        self._process, self.pid = process, process.pid
        self._await_ready()

    def resume(self):
        print(file=self._process.stdin, flush=True)
        self._await_ready()

    def _await_ready(self):
        line = self._process.stdout.readline()
        assert line, "the script ended"
        self.numbers = [int(word) for word in line.split()]


@contextlib.contextmanager
def script(source, prefix=()):
    command = [*prefix, sys.executable, "-c", PRELUDE + textwrap.dedent(source)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, start_new_session=True, **pipes) as process:
        try:
            yield Script(process)
        finally:
            os.killpg(process.pid, signal.SIGKILL)
