"""Small jobs with one fault each, and what `scxctl doctor` says of them."""

import contextlib
import os
import subprocess
import sys

from pyctl.doctor.service import diagnose

# With this one capability the user can start a Python that is installed under root's home.
AS_NOBODY = [
    *("setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"),
    *("--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"),
]
_PRELUDE = """
import hashlib, os, sys, threading, time
import scx_policies

def start(name, work):
    named = threading.Event()
    def body():
        scx_policies.name_thread(name)
        named.set()
        work()
    threading.Thread(target=body, daemon=True).start()
    named.wait()

def idle():
    threading.Event().wait()

def compute():
    hashlib.pbkdf2_hmac("sha256", b"", b"", 2**31 - 1)  # without the GIL
"""


@contextlib.contextmanager
def job(code="", prefix=(), **environ):
    """The pid of a Python process that has run `code` and now waits."""
    command = [*prefix, sys.executable, "-c", f"{_PRELUDE}\n{code}\nprint(flush=True); idle()"]
    environ = {"PATH": os.environ["PATH"], **environ}
    with subprocess.Popen(command, env=environ, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline() == b"\n"
            yield process.pid
        finally:
            process.kill()


def checks_of(pid=None, gpu=None):
    checks = diagnose(pid, gpu)
    assert all(check.fix for check in checks if check.level != "ok")
    return {check.id: check for check in checks}
