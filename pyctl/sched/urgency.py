"""Keep the way back open on a host whose policy leaves little CPU for scxctl."""

import contextlib
import os
from collections.abc import Iterator


@contextlib.contextmanager
def ahead_of_every_class() -> Iterator[None]:
    """Run at the lowest real-time priority, which sched_ext does not govern, if that is allowed."""
    before = os.sched_getscheduler(0), os.sched_getparam(0)
    with contextlib.suppress(OSError):
        os.sched_setscheduler(0, os.SCHED_RR, os.sched_param(1))
    try:
        yield
    finally:
        with contextlib.suppress(OSError):
            os.sched_setscheduler(0, *before)
