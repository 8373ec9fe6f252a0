"""Which threads a policy catches: in the kernel now, or if it were loaded."""

import os
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path

from pyctl import cgroups as cgroupfs
from pyctl.classify.snapshot import read_threads
from scx_policies.errors import ScxError, UsageError
from scx_policies.policy import Policy, globs, load_policy, matcher, values
from scx_policies.policy.lint import Problem, lint
from scx_policies.policy.matcher import Verdict
from scx_policies.policy.writer import rule_text
from scx_policies.text import decode_name

DEFAULT_POLICY = "trainer-boost"
NO_RULE = "no rule matched"
OUTSIDE = "outside the confinement"
_EXAMPLES = 3


@dataclass(frozen=True)
class ClassifiedThread:
    tid: int
    pid: int
    comm: str
    cgroup: str
    class_: str
    rule: str  # as TOML, or NO_RULE or OUTSIDE
    rule_number: int | None  # within the class, from 1


@dataclass(frozen=True)
class Listing:
    policy: str
    in_force: bool  # False: this is what the policy would do
    threads: list[ClassifiedThread]


@dataclass(frozen=True)
class RuleCatch:
    class_: str
    number: int
    rule: str
    threads: int
    examples: list[str]  # the commonest names


@dataclass(frozen=True)
class DryRun:
    policy: str
    classes: dict[str, int]  # threads in each
    rules: list[RuleCatch]
    outside: int  # threads that the confinement leaves in the last class
    problems: list[Problem]
    threads: list[ClassifiedThread]


def list_threads(
    policy: Policy | None = None,
    pids: Collection[int] = (),
    classes: Collection[str] = (),
    cgroups: Iterable[str] = (),
) -> Listing:
    """As the kernel classifies them; or, if given a policy or if none runs, as that would."""
    subtrees = [f"{values.cgroup_pattern(pattern)}/**" for pattern in cgroups]
    running = None if policy else _in_kernel()
    policy = running[0] if running else policy or load_policy(DEFAULT_POLICY)
    for name in classes:
        if name not in policy.class_names:
            cause = f"{policy.name} has no class {values.shown(name)}"
            raise UsageError(cause, values.suggest(name, policy.class_names))
    threads = running[1] if running else _predicted(policy)
    if missing := set(pids).difference(*((thread.pid, thread.tid) for thread in threads)):
        raise ScxError(
            f"no process {min(missing)} is running",
            "Give the pid as this host sees it, not as a container does.",
        )
    chosen = [
        thread
        for thread in threads
        if (not pids or thread.pid in pids or thread.tid in pids)
        and (not classes or thread.class_ in classes)
        and (not subtrees or any(globs.cgroup_matches(tree, thread.cgroup) for tree in subtrees))
    ]
    return Listing(policy.name, bool(running), sorted(chosen, key=lambda t: (t.pid, t.tid)))


def dry_run(policy: Policy) -> DryRun:
    threads = _predicted(policy)
    names: dict[tuple[str, int | None], Counter[str]] = defaultdict(Counter)
    for thread in threads:
        names[thread.class_, thread.rule_number][thread.comm] += 1
    rules = []
    for entry in policy.entries():
        class_ = policy.classes[entry.class_].name
        caught = names[class_, entry.number]
        examples = [name for name, _ in caught.most_common(_EXAMPLES)]
        rules.append(
            RuleCatch(class_, entry.number, rule_text(entry.rule), caught.total(), examples)
        )
    sizes = dict.fromkeys(policy.class_names, 0) | Counter(thread.class_ for thread in threads)
    outside = sum(thread.rule == OUTSIDE for thread in threads)
    return DryRun(policy.name, sizes, rules, outside, lint(policy), threads)


def classes_of(
    pid: int, policy: Policy | None = None, proc: Path = cgroupfs.PROC
) -> dict[int, str]:
    """The class that each thread of a process would get, by tid."""
    threads = _predicted(policy or load_policy(DEFAULT_POLICY), proc)
    return {thread.tid: thread.class_ for thread in threads if thread.pid == pid}


class _Explainer:
    def __init__(self, policy: Policy) -> None:
        self._names = policy.class_names
        self._rules = [(rule_text(entry.rule), entry.number) for entry in policy.entries()]

    def thread(
        self, tid: int, pid: int, comm: bytes, path: str, found: Verdict
    ) -> ClassifiedThread:
        unmatched = (OUTSIDE if found.outside else NO_RULE, None)
        rule, number = unmatched if found.rule is None else self._rules[found.rule]
        name, cgroup = decode_name(comm), decode_name(os.fsencode(path))
        return ClassifiedThread(tid, pid, name, cgroup, self._names[found.class_], rule, number)


def _predicted(policy: Policy, proc: Path = cgroupfs.PROC) -> list[ClassifiedThread]:
    threads = read_threads(proc)
    verdicts, explain = matcher.classify(policy, threads), _Explainer(policy)
    return [
        explain.thread(thread.tid, thread.pid, thread.comm, thread.cgroup, verdicts[thread.tid])
        for thread in threads
        if thread.tid in verdicts
    ]


def _in_kernel() -> tuple[Policy, list[ClassifiedThread]] | None:
    from pyctl import sched
    from pyctl.bpf import host
    from pyctl.classify import kernel

    if sched.status(details=False).state != "running":
        return None
    if denied := host.check_privileges():
        fix = "Use sudo, or see what a policy would do with `scxctl ps --policy POLICY`."
        raise ScxError(denied.cause, fix)
    with sched.engine() as engine:
        if not engine:
            return None
        policy, found = engine.policy, kernel.scan(engine.programs[kernel.SCAN])
    tree = cgroupfs.find_tree()
    paths = {cgroup.id: cgroup.path for cgroup in tree.walk()} if tree else {}
    explain = _Explainer(policy)
    return policy, [
        explain.thread(
            seen.tid,
            seen.pid,
            seen.comm,
            paths.get(seen.cgroup_id) or cgroupfs.cgroup_of(seen.tid) or "/",
            Verdict(seen.class_, seen.rule, seen.outside),
        )
        for seen in found
    ]
