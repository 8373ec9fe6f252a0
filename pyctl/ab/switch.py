"""Borrow the host's scheduler for a comparison."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from pyctl import sched
from pyctl.bpf import host
from pyctl.sched.locking import exclusive
from pyctl.sched.records import Setup
from pyctl.sched.temporary import ensuring
from scx_policies.errors import ScxError, UsageError

DEFAULT = "default"


def resolve(source: str, cgroups: Sequence[str] = ()) -> Setup | None:
    """None is the default scheduler."""
    if source != DEFAULT:
        return sched.resolve(source, cgroups)[0]
    if cgroups:
        raise UsageError("the default scheduler cannot be confined", "Leave out --cgroup.")
    return None


def name_of(setup: Setup | None) -> str:
    return setup.name if setup else DEFAULT


class Switch:
    """Stops at any change that it did not make, and leaves someone else's in place."""

    def __init__(self, force: bool) -> None:
        self._force = force
        self._overruled = False
        self.before = self._ours = sched.snapshot()
        self.warnings: list[str] = []

    def to(self, setup: Setup | None) -> None:
        with sched.lock():
            self.check()
            if setup == self._ours:
                return
            try:
                change = sched.apply(setup, force=self._force) if setup else sched.unload()
            finally:
                self._ours = sched.snapshot()
            self.warnings += [text for text in change.warnings if text not in self.warnings]

    def check(self) -> None:
        with sched.lock():
            status = sched.status(details=False)
            if status.state == "ejected" and self._ours:
                raise ScxError(
                    f"the kernel ejected {self._ours.name}: {status.reason}",
                    f"Nothing needs undoing: {name_of(self.before)} is back.",
                )
            if status.state == "foreign":
                self._overruled = True
                raise host.another_scheduler(status.scheduler or "unknown")
            if sched.snapshot() != self._ours:
                self._overruled = True
                raise ScxError(
                    "someone else changed the scheduler during the comparison",
                    "Their change was left in place. Run the comparison again.",
                )

    def restore(self) -> None:
        with sched.lock():
            with suppress(ScxError):
                self.check()
            if not self._overruled:
                sched.restore(self.before)


@contextmanager
def borrowed(force: bool) -> Iterator[Switch]:
    # A second comparison or trial would take ours for what ran before, and so make it permanent.
    with exclusive("trial.lock", 0, "is already trying a policy"):
        switch = Switch(force)
        with _prompt(), ensuring(switch.restore):
            yield switch


@contextmanager
def _prompt() -> Iterator[None]:
    """A policy leaves this process a sliver of the CPU to switch back with; nice enlarges it."""
    nice = os.getpriority(os.PRIO_PROCESS, 0)
    with suppress(PermissionError):
        os.setpriority(os.PRIO_PROCESS, 0, -20)
    try:
        yield
    finally:
        os.setpriority(os.PRIO_PROCESS, 0, nice)
