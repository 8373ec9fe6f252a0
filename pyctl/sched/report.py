"""Say what runs now, without changing it."""

import contextlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from pyctl.sched import cpu_limits, kernel, notice, state
from pyctl.sched.cpu_limits import Limit
from pyctl.sched.locking import lock
from pyctl.sched.pinned import PinnedEngine, is_this_release
from pyctl.sched.records import Setup
from pyctl.sched.state import Found, State
from scx_policies.errors import ScxError

if TYPE_CHECKING:
    from scx_policies.policy import Policy

_LOCK_WAIT_S = 10.0


@dataclass(frozen=True)
class ClassStatus:
    """Counted since the policy was loaded."""

    name: str
    threads: int
    cpu_us: int
    cpu_share: float  # of the time that all classes used, from 0 to 1
    preemptions: int


@dataclass
class Status:
    state: State
    policy: str | None = None
    reason: str | None = None
    scheduler: str | None = None  # the kernel's name for what is attached
    since: float | None = None  # Unix time
    trial_ends: float | None = None
    cgroups: tuple[str, ...] = ()
    uids: tuple[str, ...] = ()
    ejections: int = 0  # since boot
    classes: list[ClassStatus] = field(default_factory=list)  # these two need root
    throttled: list[Limit] = field(default_factory=list)


def status(details: bool = True) -> Status:
    """Any user may ask. Without `details`, no classes or limits are read."""
    if state.check_access():
        return _summary(state.glance())
    with contextlib.ExitStack() as held:
        try:
            held.enter_context(lock(_LOCK_WAIT_S))
            found = state.inspect()
        except ScxError:  # a stuck load, or a root that the kernel does not trust
            return _summary(state.glance())
        result = _summary(found)
        if details and found.state == "running" and found.record and found.record.engine:
            tolerated = () if is_this_release(found.record) else state.UNREADABLE
            with contextlib.suppress(*tolerated), PinnedEngine(found.record) as pinned:
                result.classes = _classes(pinned)
                hit = (one for one in cpu_limits.enforced(pinned) if one.throttled_us)
                result.throttled = sorted(hit, key=lambda one: (not one.binding, -one.throttled_us))
        return result


def snapshot() -> Setup | None:
    """What runs now, of ours, in a form that `restore` takes."""
    with _inspected() as found:
        return found.record.setup if found.record and found.state == "running" else None


def running_policy() -> "Policy | None":
    """With its confinement. None also under a scheduler that has no policy."""
    from scx_policies.policy import parse_policy

    setup = None if state.check_access() else snapshot()
    return parse_policy(setup.policy) if setup and setup.policy else None


@contextlib.contextmanager
def engine() -> Iterator[PinnedEngine | None]:
    """The running engine's maps and programs. No swap happens within the block."""
    with _inspected() as found:
        if not (found.state == "running" and found.record and found.record.engine):
            yield None
            return
        with PinnedEngine(found.record) as pinned:
            try:
                yield pinned
            except (KeyError, AttributeError):
                if is_this_release(found.record):
                    raise
                raise ScxError(
                    "another release of scxctl loaded the running engine, and its tables differ",
                    "Load the policy again with this release.",
                ) from None


def limits() -> list[Limit]:
    """Each `cpu.max` that the running engine enforces, binding or not."""
    with engine() as pinned:
        return cpu_limits.enforced(pinned) if pinned else []


@contextlib.contextmanager
def _inspected() -> Iterator[Found]:
    """Whoever cannot reach the pins may still learn that nothing of ours is running."""
    if problem := state.check_access():
        found = state.glance()
        if found.state == "running":
            raise problem
        yield found
    else:
        with lock():
            yield state.inspect()


def _summary(found: Found) -> Status:
    record, ejected = found.record, notice.ejections()
    if record and found.state != "running":
        ejected.add(record.enable_seq)
    result = Status(found.state, scheduler=found.scheduler, ejections=len(ejected))
    if found.state == "foreign":
        result.reason = f"{found.scheduler} is running, and scxctl did not load it"
    elif record and record.phase == "swapping":
        result.reason = "a swap was interrupted; run `scxctl status` as root to learn the policy"
    elif record:
        result.policy, result.since = record.setup.name, record.since
        result.cgroups, result.uids = record.setup.cgroups, record.setup.uids
        result.trial_ends, result.reason = record.setup.trial_ends, record.reason
    if found.state == "ejected" and not result.reason:
        result.reason = (
            "the kernel is still detaching it; stop any real-time thread that never sleeps"
            if kernel.is_detaching()
            else "unknown; run `scxctl status` as root, or read `dmesg`"
        )
    return result


def _classes(pinned: PinnedEngine) -> list[ClassStatus]:
    from pyctl.classify import kernel as classifier

    baseline = pinned.record.baseline
    used = [
        (now[0] - before[0], now[1] - before[1])
        for before, now in zip(baseline.values(), pinned.counters(), strict=False)
    ]
    total = sum(runtime for runtime, _ in used) or 1
    threads = Counter(seen.class_ for seen in classifier.scan(pinned.programs[classifier.SCAN]))
    return [
        ClassStatus(name, threads[index], runtime // 1000, round(runtime / total, 4), preemptions)
        for index, (name, (runtime, preemptions)) in enumerate(zip(baseline, used, strict=True))
    ]
