"""Change the scheduler for a while, then put back what ran before."""

import contextlib
import dataclasses
import signal
import threading
import time
from collections.abc import Callable, Iterator

from pyctl.bpf import host
from pyctl.bpf.libbpf import STOP_SIGNALS
from pyctl.sched import changes, state
from pyctl.sched.changes import Change
from pyctl.sched.locking import exclusive, lock
from pyctl.sched.records import Setup
from pyctl.sched.report import snapshot, status
from scx_policies.errors import ScxError

_WATCH_S = 1.0


def restore(setup: Setup | None) -> Change:
    """Go back to a snapshot. None is the default scheduler."""
    if setup is None:
        return changes.unload()
    with lock():
        if snapshot() == setup:
            return Change(setup.name, setup.name)
        return changes.apply(setup, force=True)


@contextlib.contextmanager
def preserved() -> Iterator[Setup | None]:
    """Whatever the block loads, and however it ends short of SIGKILL, this is undone."""
    before = snapshot()
    if before and (before.trial_ends or 0) > time.time():  # restoring it would outlive its end
        raise ScxError(f"{before.name} is on trial", "Wait for `load --for` to end, or unload.")
    with ensuring(lambda: restore(before)):
        yield before


def try_for(
    setup: Setup, seconds: float, force: bool, announce: Callable[[Change], None]
) -> Change:
    """Load, wait and restore. What someone else loads or unloads meanwhile is left alone."""
    host.require_scheduling()
    before: Setup | None = None
    outcome, ejection = Change(None, None), None

    def end() -> None:
        nonlocal outcome, ejection
        with lock():
            now = status(details=False)
            if now.trial_ends != setup.trial_ends:
                outcome = Change(now.policy, setup.name, warnings=["someone else ended the trial"])
                return
            ejection = now.reason if now.state == "ejected" else None
            outcome = dataclasses.replace(restore(before), warnings=[])

    setup = dataclasses.replace(setup, trial_ends=time.time() + seconds)
    # A second trial would take the first for what ran before, and so make it permanent.
    with exclusive("trial.lock", 0, "is already trying a policy"), ensuring(end):
        with lock():
            before = snapshot()
            loaded = changes.apply(setup, force=force)
        deadline = time.monotonic() + seconds
        announce(loaded)
        while (left := deadline - time.monotonic()) > 0 and _goes_on(setup):
            time.sleep(min(left, _WATCH_S))
    if ejection:
        raise ScxError(
            f"the kernel ejected {setup.name} during the trial: {ejection}",
            f"Nothing needs undoing: {outcome.policy or 'the default scheduler'} is back.",
        )
    return outcome


def _goes_on(setup: Setup) -> bool:
    found = state.glance()
    in_force = found.record.setup if found.record and found.state == "running" else None
    return in_force is not None and in_force.trial_ends == setup.trial_ends


@contextlib.contextmanager
def ensuring(clean_up: Callable[[], object]) -> Iterator[None]:
    """Like `finally`, but a hang-up or a kill leads there too, and no signal cuts it short."""
    ending = False

    def stop(number: int, frame: object) -> None:
        nonlocal ending
        if not ending:
            ending = True
            raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)

    caught = set(STOP_SIGNALS) if threading.current_thread() is threading.main_thread() else set()
    if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:  # nohup
        caught.discard(signal.SIGHUP)
    handlers = {number: signal.signal(number, stop) for number in caught}
    try:
        yield
    finally:
        ending = True
        try:
            clean_up()
        finally:
            for number, handler in handlers.items():
                signal.signal(number, signal.SIG_DFL if handler is None else handler)
