"""The controller behind scxctl, and its Python API.

Each function imports its service when called, which keeps `scxctl --help` quick.
"""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    import os
    from collections.abc import Iterable

    from pyctl.observe.report import LatencyReport
    from pyctl.sched import Change, Status

__all__ = ["latency", "load", "status", "unload"]


def load(
    policy: str | os.PathLike[str],
    *,
    cgroups: Iterable[str] = (),
    uids: Iterable[int | str] = (),
    force: bool = False,
) -> Change:
    """Start a built-in policy, a TOML file or a `.bpf.o`, or swap to it. Returns once in force."""
    from pyctl import sched

    return sched.load(policy, cgroups, uids, force)


def unload() -> Change:
    """Returns once the default scheduler is back. It is no error if nothing was loaded."""
    from pyctl import sched

    return sched.unload()


def status() -> Status:
    """What schedules this host. Any user may ask; the figures for each class need root."""
    from pyctl import sched

    return sched.status()


def latency(
    duration: float, *, by: str = "class", pids: Iterable[int] = (), cgroups: Iterable[str] = ()
) -> LatencyReport:
    """Watch for `duration` seconds how long threads wait for a CPU, under any scheduler."""
    from pyctl.observe import service

    return service.latency(duration, by=by, pids=tuple(pids), cgroups=tuple(cgroups))
