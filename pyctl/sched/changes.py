"""Load, swap and unload."""

import contextlib
import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from pyctl.bpf import BpfObject, host
from pyctl.bpf.libbpf import uninterrupted
from pyctl.sched import attachment, cpu_limits, engine_setup, own, settings, state
from pyctl.sched.locking import lock
from pyctl.sched.pinned import ENGINE, is_this_release
from pyctl.sched.records import Record, Setup
from pyctl.sched.state import Found
from scx_policies.errors import ScxError, UsageError
from scx_policies.policy import Policy, load_policy, parse_policy, to_toml
from scx_policies.topology import read_topology

Source = Policy | str | os.PathLike[str]


@dataclass(frozen=True)
class Change:
    policy: str | None  # what runs now, of ours
    previous: str | None  # what ran before, of ours
    swapped: bool = False  # in one step, without detaching
    warnings: list[str] = field(default_factory=list)


def load(
    source: Source,
    cgroups: Iterable[str] = (),
    uids: Iterable[int | str] = (),
    force: bool = False,
) -> Change:
    """Put a built-in policy, a TOML file or a compiled `.bpf.o` in force."""
    return apply(*resolve(source, cgroups, uids), force=force)


def resolve(
    source: Source, cgroups: Iterable[str] = (), uids: Iterable[int | str] = ()
) -> tuple[Setup, Policy | None]:
    """Read and check what is to be loaded. This needs nothing of the host."""
    cgroups = [cgroups] if isinstance(cgroups, str) else list(cgroups)
    uids = [uids] if isinstance(uids, str | int) else list(uids)
    if not isinstance(source, Policy) and own.is_object(source):
        if cgroups or uids:
            raise UsageError(
                "only a policy can be confined, not a scheduler of your own",
                "Leave out --cgroup and --uid.",
            )
        return own.read(Path(source)), None
    policy = (source if isinstance(source, Policy) else load_policy(source)).confined(cgroups, uids)
    users = (str(low) if low == high else f"{low}-{high}" for low, high in policy.confine_uids)
    return Setup(policy.name, to_toml(policy), None, policy.confine_cgroups, tuple(users)), policy


def apply(setup: Setup, policy: Policy | None = None, force: bool = False) -> Change:
    """`policy` only saves parsing `setup.policy` again."""
    host.require_scheduling()
    if problem := state.check_access():
        raise problem
    if policy is None and setup.policy is not None:
        policy = parse_policy(setup.policy)
    topology = read_topology()
    warnings = settings.check_cpus(policy, topology.online) if policy else []
    with lock():
        found = _inspect_unless_foreign()
        warnings += cpu_limits.check(setup, force)
        running = found.record if found.state == "running" else None
        previous = running.setup.name if running else None
        if found.state == "ejected" and found.record:
            warnings.append(f"{found.record.setup.name} had been ejected: {found.record.reason}")
        if policy and running and running.setup.policy and is_this_release(running):
            with uninterrupted():
                engine_setup.swap(running, setup, policy, topology)
            if _inspect_unless_foreign().state == "running":
                return Change(setup.name, previous, True, warnings)
            raise ScxError(
                f"the kernel ejected {setup.name}", "Run `scxctl status` for the reason."
            )
        with BpfObject(ENGINE) if policy else own.open_object(setup) as opened:
            if policy:
                record = engine_setup.prepare(opened, setup, policy, topology)
            else:
                opened.load()
                record = Record(setup)
            _replace(opened, record)
    return Change(setup.name, previous, False, warnings)


def unload() -> Change:
    """Go back to the default scheduler. It is no error if ours is not loaded."""
    if problem := state.check_access():
        if state.glance().state in ("running", "ejected"):
            raise problem
        return Change(None, None)
    with lock(), uninterrupted():
        found = state.inspect()
        if found.scheduler and found.state == "foreign":
            return Change(None, None, warnings=[f"{found.scheduler} is not ours, and still runs"])
        attachment.detach(found)
    return Change(None, found.record.setup.name if found.record else None)


def _inspect_unless_foreign() -> Found:
    found = state.inspect()
    if found.scheduler and found.state == "foreign":
        raise host.another_scheduler(found.scheduler)
    return found


def _replace(loaded: BpfObject, record: Record) -> None:
    """If the new scheduler does not start, bring back the one that made way for it."""
    with uninterrupted():
        found = _inspect_unless_foreign()  # again, since verifying takes a while
        attachment.detach(found)
        try:
            attachment.attach(loaded, record)
        except ScxError:
            old = found.record.setup if found.record and found.state == "running" else None
            if old and (old.policy or old.image):
                with contextlib.suppress(ScxError):
                    apply(old, force=True)
            raise
