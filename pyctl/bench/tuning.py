"""What an administrator can do by hand, with renice and chrt."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from pyctl.bench.arena import JOB, NEIGHBOURS, Arena
from scx_policies.errors import ScxError
from scx_policies.topology import read_attribute

_CRITICAL = ("trainer_main", "pt_autograd_", "pt_gloo_runloop", "gloo_tcp_loop")
_FEEDERS = ("pt_data_", "NCCL Progress")  # tuned any higher, the poller would starve the workers
_OWN_PRIORITY = 30


def tune(arena: Arena, arm: str) -> None:
    """Set every thread as `arm` wants it, which undoes the previous arm's tuning."""
    for tid in arena.threads(NEIGHBOURS):
        _set(tid, os.SCHED_IDLE if arm == "idle" else os.SCHED_OTHER)
    for tid in arena.threads(JOB):
        name = read_attribute(Path(f"/proc/{tid}/comm"))
        level = 20 if name.startswith(_CRITICAL) else 10 if name.startswith(_FEEDERS) else 0
        if arm == "fifo" and level:
            _set(tid, os.SCHED_FIFO, priority=level)
        else:
            _set(tid, os.SCHED_OTHER, nice={"nice": -level, "nice-job": -20}.get(arm, 0))


def _set(tid: int, policy: int, priority: int = 0, nice: int = 0) -> None:
    try:
        os.sched_setscheduler(tid, policy, os.sched_param(priority))
        os.setpriority(os.PRIO_PROCESS, tid, nice)
    except ProcessLookupError:
        pass
    except PermissionError:
        raise ScxError(
            "this host does not let the benchmark raise a thread's priority",
            "Run it as root outside a container, or leave out the tuned arms: -b default",
        ) from None


@contextlib.contextmanager
def above_everything() -> Iterator[None]:
    """Keep our own clock readings punctual, whatever the scheduler on trial does."""
    before = os.sched_getscheduler(0), os.sched_getparam(0)
    with contextlib.suppress(PermissionError):
        policy = os.SCHED_FIFO | os.SCHED_RESET_ON_FORK
        os.sched_setscheduler(0, policy, os.sched_param(_OWN_PRIORITY))
    try:
        yield
    finally:
        os.sched_setscheduler(0, *before)
