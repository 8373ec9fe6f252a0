"""The service's process: load the policy, and load it again after an ejection.

The policy does not depend on this process. It leaves alone whatever an operator loads or unloads.
"""

import os
import signal
import socket
import sys
import time
from pathlib import Path
from typing import NoReturn

from pyctl import sched
from pyctl.bpf import host
from scx_policies.errors import ScxError
from scx_policies.policy import load_policy
from scx_policies.text import printable

DELAYS_S = (1, 5, 15)  # before each new attempt; one more ejection ends them
MEMORY_S = 3600  # how long an ejection counts
_POLL_S = 1


class BackOff:
    def __init__(self) -> None:
        self._ejections: list[float] = []

    def after_ejection(self, now: float) -> int | None:
        """The seconds to wait, or None if it is time to give up."""
        self._ejections = [then for then in self._ejections if now - then < MEMORY_S] + [now]
        count = len(self._ejections)
        return DELAYS_S[count - 1] if count <= len(DELAYS_S) else None


class Watcher:
    def __init__(self, policy_file: Path) -> None:
        self._file = str(policy_file)
        self._policy = load_policy(self._file)
        self._back_off = BackOff()

    def run(self) -> NoReturn:
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGHUP})
        self._load()
        _tell_systemd("READY=1")
        while True:
            self._pause(_POLL_S)
            if reason := _ejection():
                self._recover(reason)

    def _recover(self, reason: str) -> None:
        _log(f"the kernel ejected the scheduler: {reason}")
        delay = self._back_off.after_ejection(time.monotonic())
        if delay is None:
            raise ScxError(
                f"{len(DELAYS_S) + 1} ejections within an hour: staying on the default scheduler",
                "Mend the cause, then run `systemctl restart scxctl`.",
            )
        _log(f"loading {self._policy.name} again in {delay} s")
        self._pause(delay)
        with sched.lock():
            if _ejection():  # or else someone has acted meanwhile
                self._load()

    def _load(self) -> None:
        for warning in sched.load(self._policy).warnings:
            _log(f"warning: {warning}")
        _log(f"{self._policy.name} is in force")

    def _pause(self, seconds: float) -> None:
        """Only a reload reads the file, so a half-made edit cannot spoil a recovery."""
        deadline = time.monotonic() + seconds
        while signal.sigtimedwait({signal.SIGHUP}, max(0, deadline - time.monotonic())):
            try:
                self._policy = load_policy(self._file)
            except ScxError as error:
                _log(f"keeping {self._policy.name}: {error.cause}")


def _ejection() -> str | None:
    """The kernel's reason, if the scheduler is ejected now."""
    if host.running_scheduler():  # the usual case costs two small reads
        return None
    status = sched.status(details=False)
    return status.reason if status.state == "ejected" else None


def _log(message: str) -> None:
    print(printable(message), file=sys.stderr, flush=True)


def _tell_systemd(message: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
            abstract = address.startswith("@")
            channel.sendto(message.encode(), f"\0{address[1:]}" if abstract else address)
