"""What the kernel itself says of sched_ext, in sysfs and in its log."""

import os
import time
from collections.abc import Iterator

from pyctl.bpf import host
from scx_policies.topology import read_attribute

_SETTLE_S = 30.0


def settled_scheduler() -> str | None:
    """The attached scheduler's name, once any attach or detach that is under way has ended."""
    deadline = time.monotonic() + _SETTLE_S
    while time.monotonic() < deadline:
        state, name = (read_attribute(host.SCHED_EXT / file) for file in ("state", "root/ops"))
        # root/ exists from before "enabling" until after "disabling".
        if (state, bool(name)) in (("enabled", True), ("disabled", False), ("", False)):
            return name or None
        time.sleep(0.01)
    return host.running_scheduler()


def is_detaching() -> bool:
    return read_attribute(host.SCHED_EXT / "state") == "disabling"


def enable_seq() -> int:
    """How many schedulers have been enabled since boot."""
    return int(read_attribute(host.SCHED_EXT / "enable_seq") or 0)


def logged_exit(scheduler: str = "") -> str | None:
    """Why that scheduler, or the latest of any name, last stopped, if the log still has it."""
    reason, name = None, None
    for line in _log():
        if line.startswith('sched_ext: BPF scheduler "') and '" disabled (' in line:
            name, _, why = line.split('"', 1)[1].rpartition('" disabled (')
            if scheduler in ("", name):
                reason = why.removesuffix(")")
                continue
        elif name and line.startswith(f"sched_ext: {name}: "):
            reason = f"{reason}: {line.removeprefix(f'sched_ext: {name}: ')}"
        if line.startswith("sched_ext: "):
            name = None
    return reason


def _log() -> Iterator[str]:
    try:
        fd = os.open("/dev/kmsg", os.O_RDONLY | os.O_NONBLOCK)
    except OSError:
        return
    try:
        while True:
            try:
                entry = os.read(fd, 8192)
            except BrokenPipeError:  # overwritten while we read
                continue
            except OSError:
                return
            if not entry:
                return
            yield entry.partition(b";")[2].partition(b"\n")[0].decode(errors="replace")
    finally:
        os.close(fd)
