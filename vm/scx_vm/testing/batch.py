"""The host's side: boot guests in the background and feed them tests, one at a time.

A test starts only when the host has all reports of the one before, so a crash has one suspect.
"""

import contextlib
import json
import os
import sys
import threading
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import pytest

from scx_policies.errors import ScxError
from scx_vm import qemu
from scx_vm.errors import EmulatorFault, GuestLost
from scx_vm.guest import Guest
from scx_vm.kernels import find_kernel
from scx_vm.runner import ATTEMPTS
from scx_vm.testing import marker

_MOST_STDERR = 20_000


@dataclass
class Outcome:
    reports: list[dict[str, Any]] = field(default_factory=list)
    warnings: list[dict[str, Any]] = field(default_factory=list)
    console: str = ""
    loss: str = ""  # why the test did not run to its end


class _Conversation:
    """Lines of JSON to and from the worker in one guest."""

    def __init__(self, guest: Guest, echo: bool) -> None:
        self._guest, self._echo = guest, echo
        self._unread = b""

    def ask(self, request: dict[str, Any], outcome: Outcome, timeout: float) -> None:
        self._guest.write(json.dumps(request).encode() + b"\n")
        stderr = b""
        for stream, data in self._guest.read(timeout):
            if stream == "console":
                outcome.console += data.decode(errors="replace").replace("\r", "")
            elif stream == "stderr":
                stderr = (stderr + data)[-_MOST_STDERR:]
                if self._echo:
                    os.write(2, data)
            elif self._take(data, outcome):
                return
        status, text = self._guest.status, stderr.decode(errors="replace")
        raise ScxError(f"pytest in the guest exited with status {status}", text)

    def _take(self, data: bytes, outcome: Outcome) -> bool:
        """True once the worker has answered in full."""
        *lines, self._unread = (self._unread + data).split(b"\n")
        for kind, content in map(json.loads, lines):
            if kind == "done":
                outcome.loss = content
                return True
            (outcome.reports if kind == "report" else outcome.warnings).append(content)
        return False


class Pool:
    """Runs each list of tests in one boot, or in more if a test takes its guest down."""

    def __init__(self, config: pytest.Config, boots: list[list[pytest.Item]]) -> None:
        self._config = config
        self._environment = dict(os.environ)
        self._outcomes = {item: Future[Outcome]() for boot in boots for item in boot}
        self._guests: set[Guest] = set()
        self._lock = threading.Lock()
        self._closed = False
        self._threads = ThreadPoolExecutor(config.getoption("vm_jobs"))
        for boot in boots:
            self._threads.submit(self._run, deque(boot))

    def outcome_of(self, item: pytest.Item) -> Outcome:
        return self._outcomes[item].result()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            for guest in self._guests:
                guest.stop()
        self._threads.shutdown(cancel_futures=True)

    def _run(self, waiting: deque[pytest.Item]) -> None:
        faults = 0
        try:
            while waiting and not self._closed:
                try:
                    self._run_in_one_guest(waiting, retry=faults + 1 < ATTEMPTS)
                except EmulatorFault:
                    faults += 1
                    if faults >= ATTEMPTS:
                        raise
        except ScxError as error:  # no guest came up, and another try would end the same way
            for item in waiting:
                self._outcomes[item].set_result(Outcome(loss=str(error)))
        except Exception as error:
            for item in waiting:
                self._outcomes[item].set_exception(error)

    def _run_in_one_guest(self, waiting: deque[pytest.Item], retry: bool) -> None:
        with self._boot(waiting) as worker:
            while waiting:
                item, outcome, lost = waiting[0], Outcome(), False
                following = waiting[1].nodeid if len(waiting) > 1 else None
                request = {"test": item.nodeid, "next": following}
                try:
                    worker.ask(request, outcome, _wish(item).timeout)
                except ScxError as error:
                    if retry and isinstance(error, EmulatorFault):
                        raise
                    outcome.loss = error.what if isinstance(error, GuestLost) else str(error)
                    lost = True
                self._outcomes[waiting.popleft()].set_result(outcome)
                if lost:
                    return

    @contextlib.contextmanager
    def _boot(self, items: deque[pytest.Item]) -> Iterator[_Conversation]:
        config, wish = self._config, _wish(items[0])
        mirror = config.getoption("vm_mirror")
        qemu.program()  # fail before a long download
        with Guest(
            [sys.executable, "-P", "-m", "scx_vm.testing.worker"],
            find_kernel(marker.kernel_of(items[0], wish) or None, mirror),
            wish.shape,
            env=self._environment,
            cwd=config.invocation_params.dir,
            output=config.getoption("vm_output"),
            mirror=mirror,
        ) as guest:
            with self._lock:
                self._guests.add(guest)
                if self._closed:
                    guest.stop()
            worker = _Conversation(guest, echo=config.getoption("capture") == "no")
            start = {
                "arguments": list(map(str, config.invocation_params.args)),
                "files": list(dict.fromkeys(str(item.path) for item in items)),
                "path": sys.path,
            }
            worker.ask(start, Outcome(), max(wish.timeout, config.getoption("vm_timeout")))
            yield worker


def _wish(item: pytest.Item) -> marker.Wish:
    wish = marker.wish_of(item)
    assert wish
    return wish
