"""Attach and detach, in an order that leaves a true state wherever the process is killed."""

import dataclasses
import errno
import time

from pyctl.bpf import BpfError, BpfObject, host
from pyctl.sched import kernel, notice, pins
from pyctl.sched.pinned import exit_reason
from pyctl.sched.records import Record
from pyctl.sched.state import Found
from scx_policies.errors import ScxError

_UNPINNED_S = 10.0


def attach(loaded: BpfObject, record: Record) -> None:
    """Nothing may be attached or pinned. On failure, nothing is."""
    [ops] = loaded.struct_ops
    try:
        notice.post(record, "starting")
        pins.pin_object(loaded)
        with loaded.attach_struct_ops(ops) as link:
            scheduler = kernel.settled_scheduler()
            if not scheduler:  # attaching succeeds even when ops.init fails
                reason = exit_reason(loaded.globals) if record.engine else None
                raise ScxError(
                    f"the kernel stopped {record.setup.name} as it started: "
                    + (reason or kernel.logged_exit() or "no reason was logged"),
                    "Run `dmesg` for the kernel's whole report.",
                )
            record = dataclasses.replace(
                record, since=time.time(), scheduler=scheduler, enable_seq=kernel.enable_seq()
            )
            pins.add_record(record)
            notice.post(record, "starting")
            link.pin(pins.LINK)
    except BaseException as error:
        pins.remove_all()
        notice.withdraw()
        if isinstance(error, BpfError) and error.errno in (errno.EBUSY, errno.EEXIST):
            raise host.another_scheduler(
                host.running_scheduler() or "it has stopped since"
            ) from None
        raise
    notice.post(record)


def detach(found: Found) -> None:
    """Never while a foreign scheduler runs: on some kernels our stale link would disable it."""
    if found.record:
        notice.post(found.record, "stopping")
    pins.detach()
    if found.state == "running":
        _wait_until_gone(found)
    pins.remove_all()
    notice.withdraw()


def _wait_until_gone(found: Found) -> None:
    """Takes time only if the link's pin was removed by hand, and the kernel is yet to act."""
    deadline = time.monotonic() + _UNPINNED_S
    while (
        found.record
        and kernel.settled_scheduler()
        and kernel.enable_seq() == found.record.enable_seq
    ):
        if time.monotonic() > deadline:
            notice.post(found.record)
            raise ScxError(
                f"{found.record.setup.name} is running, but {pins.LINK} does not hold it",
                "Run this with the bpffs that it was loaded in, or `echo S > /proc/sysrq-trigger`.",
            )
        time.sleep(0.05)
