"""A policy as plain data, with every default filled in."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from scx_policies.errors import UsageError
from scx_policies.policy import values
from scx_policies.policy.source import Place

FORMAT = 1  # of policy files

# The kernel's tables (bpf/rules.h) hold any policy within these limits.
MAX_CLASSES = 16
MAX_RULES = 1024
MAX_VALUES = 2048  # in all the conditions of a policy, exclusions and confinement included
MAX_PATTERN_BYTES = 48 * 1024  # of all its distinct cgroup patterns
MAX_RELATIONS = 16  # distinct ones

NAME_KEYS = ("comm", "process", "has_thread", "has_worker")
CLASS_KEYS = ("same_process_as", "descends_from")
FLAG_KEYS = ("kernel", "main_thread", "inherited")
RELATION_KEYS = ("has_thread", "has_worker", *CLASS_KEYS)


@dataclass(frozen=True)
class Rule:
    """Matches if each key has a value that holds, and no exclusion matches.

    Values are patterns, class names, booleans, or for `uid` inclusive (low, high) ranges.
    """

    conditions: Mapping[str, tuple[Any, ...]]
    exclude: tuple["Rule", ...] = ()
    place: Place | None = field(default=None, compare=False, repr=False)


@dataclass(frozen=True)
class Class:
    """Shares are percentages: `min_share` of each CPU, `max_share` of all the host's CPUs."""

    name: str
    rules: tuple[Rule, ...] = ()
    exclude: tuple[Rule, ...] = ()
    slice_us: int = 5000
    preempt: bool = True
    min_share: float = 1.0
    max_share: float | None = None
    cpus: frozenset[int] | None = None
    priority_cpus: frozenset[int] | None = None
    reserve_cores: bool = False
    avoid_reserved: bool = False


@dataclass(frozen=True)
class Entry:
    """A rule in its place in a policy. `exclude` holds its own exclusions and its class's."""

    class_: int
    number: int  # within the class, from 1
    rule: Rule
    exclude: tuple[Rule, ...]

    def conditions(self) -> Iterator[tuple[str, Any]]:
        """Each key and value, of the exclusions too."""
        for part in (self.rule, *self.exclude):
            for key, alternatives in part.conditions.items():
                yield from ((key, value) for value in alternatives)

    @property
    def direct(self) -> bool:
        """It looks at the thread alone. Only such rules put a thread at the end of a relation."""
        parts = (self.rule, *self.exclude)
        return not any(key in RELATION_KEYS for part in parts for key in part.conditions)


@dataclass(frozen=True)
class Policy:
    name: str
    classes: tuple[Class, ...]
    description: str = ""
    rank_by: Literal["class", "weight"] = "class"
    confine_cgroups: tuple[str, ...] = ()
    confine_uids: tuple[tuple[int, int], ...] = ()
    place: Place | None = field(default=None, compare=False, repr=False)

    @property
    def class_names(self) -> list[str]:
        return [class_.name for class_ in self.classes]

    def entries(self) -> list[Entry]:
        """All rules, in the order in which they are tried."""
        return [
            Entry(index, number, rule, rule.exclude + class_.exclude)
            for index, class_ in enumerate(self.classes)
            for number, rule in enumerate(class_.rules, 1)
        ]

    @property
    def scope(self) -> Rule:
        """Matches the threads that are classified at all."""
        subtrees = tuple(f"{pattern.rstrip('/')}/**" for pattern in self.confine_cgroups)
        conditions = {"uid": self.confine_uids, "cgroup": subtrees}
        return Rule({key: given for key, given in conditions.items() if given})

    def confined(self, cgroups: Iterable[str] = (), uids: Iterable[int | str] = ()) -> "Policy":
        """A copy for these cgroups, with their descendants, and these users only.

        Each argument that is given replaces what the policy's own `[confine]` says.
        """
        try:
            patterns = tuple(dict.fromkeys(map(values.cgroup_pattern, cgroups)))
            ranges = tuple(dict.fromkeys(map(values.uid_range, uids)))
            policy = replace(
                self,
                confine_cgroups=patterns or self.confine_cgroups,
                confine_uids=ranges or self.confine_uids,
            )
            policy.check_size()
        except values.Invalid as error:
            raise UsageError(f"cannot confine {self.name}: {error.cause}", error.fix) from None
        return policy

    def check_size(self) -> None:
        entries = self.entries()
        scope = [(key, value) for key, given in self.scope.conditions.items() for value in given]
        _within(MAX_RULES, len(entries), "rules")
        # A class's exclusions are tested after each of its rules, so they count once for each.
        size = sum(
            max(1, sum(map(len, part.conditions.values())))
            for entry in entries
            for part in (entry.rule, *entry.exclude)
        )
        _within(MAX_VALUES, size + len(scope), "values in rules and confinement")
        used = {*scope, *(pair for entry in entries for pair in entry.conditions())}
        _within(MAX_RELATIONS, sum(key in RELATION_KEYS for key, _ in used), "distinct relations")
        text = sum(len(value.encode()) for key, value in used if key == "cgroup")
        _within(MAX_PATTERN_BYTES, text, "bytes of cgroup patterns")


def _within(limit: int, count: int, what: str) -> None:
    if count > limit:
        raise values.Invalid(
            f"{count} {what} are more than the limit of {limit}",
            "Cover several with one pattern, such as `job_*`.",
        )
