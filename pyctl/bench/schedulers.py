"""Put an arm's scheduler in force for the length of a sample."""

import contextlib
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator

from pyctl import sched
from pyctl.bench.jobs import last_lines
from pyctl.bench.plan import BASELINES, COMMAND
from pyctl.bench.sources import Source
from pyctl.bpf import host
from scx_policies.errors import ScxError
from scx_policies.topology import read_attribute

_ATTACH_PATIENCE = 120
_STOP_PATIENCE = 10


class SchedulerLost(ScxError):
    """The scheduler on trial did not last until the end of its sample."""


@contextlib.contextmanager
def in_force(arm: str, source: Source | None, force: bool) -> Iterator[None]:
    """Begins and ends under the default scheduler."""
    if arm in BASELINES:
        _require_default()
        yield
        _require_default()
        return
    with _loaded(source, force) if source else _commanded(arm.removeprefix(COMMAND)):
        yield
        if not _attached():
            reason = sched.status(details=False).reason if source else None
            raise SchedulerLost(reason or "the scheduler stopped, or the kernel ejected it")


def _attached() -> bool:
    return read_attribute(host.SCHED_EXT / "state") == "enabled"


def _require_default() -> None:
    if name := host.running_scheduler():
        raise ScxError(
            f"the scheduler {name} was started in the middle of the benchmark",
            "Stop whatever loads it, then run the benchmark again.",
        )


@contextlib.contextmanager
def _loaded(source: Source, force: bool) -> Iterator[None]:
    sched.apply(source.setup(), force=force)
    try:
        yield
    finally:
        sched.unload()


@contextlib.contextmanager
def _commanded(command: str) -> Iterator[None]:
    """The command stays in the foreground and stops on Ctrl-C, or is `scxctl load`."""
    with tempfile.TemporaryFile() as log:
        shell = subprocess.Popen(
            command, shell=True, stdin=subprocess.DEVNULL, stdout=log, stderr=log, process_group=0
        )
        try:
            _wait_until(lambda: _attached() or shell.poll() is not None, _ATTACH_PATIENCE)
            if not _attached():
                raise ScxError(
                    f"`{command}` attached no scheduler:\n{last_lines(log)}",
                    "Give a command that stays in the foreground while its scheduler runs.",
                )
            time.sleep(1)  # it may have more to set up
            yield
        finally:
            _stop(shell, command)


def _stop(shell: subprocess.Popen[bytes], command: str) -> None:
    def ended() -> bool:
        shell.poll()
        try:
            os.killpg(shell.pid, 0)
        except ProcessLookupError:
            return True
        return False

    for each in (signal.SIGINT, signal.SIGTERM, signal.SIGKILL):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(shell.pid, each)
        if _wait_until(ended, _STOP_PATIENCE):
            break
    if sched.status(details=False).state != "foreign":
        sched.unload()
    if not _wait_until(lambda: sched.status(details=False).state != "foreign", _STOP_PATIENCE):
        raise ScxError(
            f"the scheduler of `{command}` outlived that command, and is still running",
            "Stop it by hand. Give a command that detaches its scheduler on Ctrl-C.",
        )


def _wait_until(condition: Callable[[], bool], patience: float) -> bool:
    deadline = time.monotonic() + patience
    while not (met := condition()) and time.monotonic() < deadline:
        time.sleep(0.05)
    return met
