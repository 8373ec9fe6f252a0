"""One change at a time on a host. The kernel frees a lock when its holder dies."""

import contextlib
import fcntl
import os
import threading
import time
from collections.abc import Iterator

from pyctl.bpf import host
from scx_policies.errors import ScxError

PATIENCE_S = 120.0
_RETRY_S = 0.01
_mine = threading.local()


class Busy(ScxError):
    """Another process kept the lock for too long."""


@contextlib.contextmanager
def lock(timeout: float = PATIENCE_S) -> Iterator[None]:
    """Nobody else loads or unloads within this block. It may be nested."""
    if getattr(_mine, "held", False):
        yield
        return
    with exclusive("lock", timeout, "is changing the scheduler"):
        _mine.held = True
        try:
            yield
        finally:
            _mine.held = False


@contextlib.contextmanager
def exclusive(name: str, timeout: float, activity: str) -> Iterator[None]:
    try:
        host.make_run_folder()
        # Private, or any user could take the lock and keep it.
        fd = os.open(host.RUN / name, os.O_RDWR | os.O_CREAT, 0o600)
    except OSError as error:
        raise ScxError(
            f"cannot write to {host.RUN}: {error.strerror}",
            "Run it with sudo, where /run is writable.",
        ) from None
    try:
        deadline = time.monotonic() + timeout
        while not _take(fd):
            if time.monotonic() >= deadline:
                holder = os.pread(fd, 16, 0).decode(errors="replace").strip()
                raise Busy(f"process {holder} {activity}", "Wait for it, or stop it.")
            time.sleep(_RETRY_S)
        os.pwrite(fd, b"%-16d" % os.getpid(), 0)
        yield
    finally:
        fcntl.flock(fd, fcntl.LOCK_UN)  # a forked child may still have the descriptor
        os.close(fd)


def _take(fd: int) -> bool:
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
