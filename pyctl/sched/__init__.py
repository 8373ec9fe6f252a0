"""The control plane: load, swap, inspect and unload a scheduler, with no daemon.

A name's module is imported on first use, so that asking for the status parses no policy.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pyctl.sched.changes import Change as Change
    from pyctl.sched.changes import apply as apply
    from pyctl.sched.changes import load as load
    from pyctl.sched.changes import resolve as resolve
    from pyctl.sched.changes import unload as unload
    from pyctl.sched.cpu_limits import Limit as Limit
    from pyctl.sched.locking import lock as lock
    from pyctl.sched.notice import revision as revision
    from pyctl.sched.records import Setup as Setup
    from pyctl.sched.report import Status as Status
    from pyctl.sched.report import engine as engine
    from pyctl.sched.report import limits as limits
    from pyctl.sched.report import running_policy as running_policy
    from pyctl.sched.report import snapshot as snapshot
    from pyctl.sched.report import status as status
    from pyctl.sched.temporary import preserved as preserved
    from pyctl.sched.temporary import restore as restore
    from pyctl.sched.temporary import try_for as try_for

_MODULES = {
    "changes": ("Change", "apply", "load", "resolve", "unload"),
    "cpu_limits": ("Limit",),
    "locking": ("lock",),
    "notice": ("revision",),
    "records": ("Setup",),
    "report": ("Status", "engine", "limits", "running_policy", "snapshot", "status"),
    "temporary": ("preserved", "restore", "try_for"),
}


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
