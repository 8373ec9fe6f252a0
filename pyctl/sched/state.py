"""Work out what schedules this host. The kernel and the pins decide; /run only mirrors them."""

import dataclasses
import time
from dataclasses import dataclass
from typing import Literal

from pyctl.bpf import host
from pyctl.sched import kernel, notice, pins
from pyctl.sched.pinned import PinnedEngine, exit_reason
from pyctl.sched.records import Record
from scx_policies.errors import ScxError

State = Literal["off", "running", "ejected", "foreign"]
UNREADABLE = (ScxError, KeyError, AttributeError)  # what another release's layouts can raise
_CHANGE_S = 3.0


@dataclass(frozen=True)
class Found:
    state: State
    scheduler: str | None = None  # the attached one, ours or not
    record: Record | None = None  # ours: running, or ejected and not yet cleared away


def check_access() -> ScxError | None:
    """Why this process cannot use the pins."""
    return (
        host.check_sched_ext()
        or host.check_privileges()
        or host.check_libbpf(host.LIBBPF_FOR_TRACING)
        or host.check_bpffs()
        or pins.check_folder()
    )


def inspect() -> Found:
    """The truth. It needs the lock, and mends the notice that an interrupted change left."""
    scheduler = kernel.settled_scheduler()
    record = _pinned_record() or notice.read()
    if record and _is_attached(record, scheduler):
        record = dataclasses.replace(record, phase="running")
        notice.post(record)
        return Found("running", scheduler, record)
    if not pins.link_is_held():
        notice.withdraw()
        return Found("foreign" if scheduler else "off", scheduler)
    if record:
        record = dataclasses.replace(record, reason=_ejection_reason(record))
        notice.count_ejection(record)
        notice.post(record)
    return Found("foreign" if scheduler else "ejected", scheduler, record)


def glance() -> Found:
    """What any user can tell, with no lock. It gives a change that is under way time to end."""
    deadline = time.monotonic() + _CHANGE_S
    while True:
        record = notice.read()
        scheduler = kernel.settled_scheduler()
        steady = record == notice.read() and (record is None or record.phase == "running")
        if steady or time.monotonic() > deadline:
            break
        time.sleep(0.02)
    if record and _is_attached(record, scheduler):
        return Found("running", scheduler, record)
    if record and record.phase in ("running", "swapping"):
        return Found("foreign" if scheduler else "ejected", scheduler, record)
    return Found("foreign" if scheduler else "off", scheduler)


def _is_attached(record: Record, scheduler: str | None) -> bool:
    return (record.scheduler, record.enable_seq) == (scheduler, kernel.enable_seq())


def _pinned_record() -> Record | None:
    generations = pins.generations()
    record = pins.read_record(generations[0]) if generations else None
    if record and len(generations) > 1:  # a swap was killed, before or after its one step
        with PinnedEngine(record) as engine:
            generation = engine.generation
        pins.keep_only_record(generation)
        return pins.read_record(generation)
    return record


def _ejection_reason(record: Record) -> str | None:
    if record.engine:
        try:
            with PinnedEngine(record) as engine:
                return exit_reason(engine.globals)
        except UNREADABLE:
            pass
    posted = notice.read()  # the kernel's log does not last
    known = posted.reason if posted and posted.enable_seq == record.enable_seq else None
    return known or kernel.logged_exit(record.scheduler)
