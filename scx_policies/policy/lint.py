"""Find what is valid in a policy but unlikely to do what its author meant."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

from scx_policies.policy import globs
from scx_policies.policy.model import NAME_KEYS, Entry, Policy, Rule
from scx_policies.policy.source import Place, PolicyError
from scx_policies.policy.values import MAX_UID, shown
from scx_policies.text import decode_name

_ANYTHING = {"comm": ("*",), "process": ("*",), "cgroup": ("/**",), "uid": ((0, MAX_UID),)}
_OTHER_SYNTAX = re.compile(r"\?|\[\w-\w\]|^\^|\$$|\\[dw.]|\{.*,.*\}|\|")


@dataclass(frozen=True)
class Problem:
    level: Literal["error", "warning"]
    file: str
    line: int | None
    key: str | None
    message: str
    fix: str

    @classmethod
    def of(cls, error: PolicyError, level: Literal["error", "warning"] = "error") -> "Problem":
        return cls(level, error.file, error.line, error.key, error.problem, error.fix)

    def __str__(self) -> str:
        return PolicyError(self.message, self.fix, self.file, self.line, self.key).cause


def lint(policy: Policy) -> list[Problem]:
    """Warnings about the policy's own file, in the order of its lines."""
    if not policy.place:
        return []
    found: list[PolicyError] = []
    entries = policy.entries()
    for index, entry in enumerate(entries):
        place = entry.rule.place
        if place and place.source is policy.place.source:
            found += _hidden(entry, place, entries[:index], policy)
        for part in (entry.rule, *entry.exclude):
            if part.place and part.place.source is policy.place.source:
                found += _doubtful_patterns(part, part.place)
    classes = policy.classes
    if any(c.avoid_reserved for c in classes) and not any(c.reserve_cores for c in classes):
        problem = "avoid_reserved has no effect, since no class reserves cores"
        found.append(policy.place.error(problem, "Set reserve_cores = true on a class."))
    warnings = dict.fromkeys(Problem.of(error, "warning") for error in found)
    return sorted(warnings, key=lambda warning: warning.line or 0)


def _doubtful_patterns(rule: Rule, place: Place) -> Iterator[PolicyError]:
    for key in (*NAME_KEYS, "cgroup"):
        for index, pattern in enumerate(rule.conditions.get(key, ())):
            at = place / key / index
            if key != "cgroup" and (kept := globs.kept_forms(pattern)[-1]) != pattern.encode():
                yield at.error(
                    f"the kernel keeps {globs.COMM_BYTES} bytes of a name, so {shown(pattern)} "
                    f"matches every name that starts with {shown(decode_name(kept))}",
                    "Shorten it to that, if that is what you mean.",
                )
            if found := _OTHER_SYNTAX.search(pattern):
                problem = f"{shown(found[0])} in {shown(pattern)} stands for itself"
                yield at.error(problem, "Only `*` is a wildcard; give alternatives as a list.")
            if pattern != pattern.strip():
                problem = f"{shown(pattern)} starts or ends with a space"
                yield at.error(problem, "Remove it, unless the name has one there.")


def _hidden(
    entry: Entry, place: Place, earlier: list[Entry], policy: Policy
) -> Iterator[PolicyError]:
    conditions = entry.rule.conditions
    if any(_covers(exclusion, entry.rule) for exclusion in entry.exclude):
        yield place.error(
            "an exclusion removes all that this rule matches", "Narrow the exclusion."
        )
        return

    def hider(rule: Rule) -> Entry | None:
        return next((other for other in earlier if _hides(other, rule, entry.exclude)), None)

    def warning(at: Place, what: str, other: Entry) -> PolicyError:
        origin = other.rule.place
        where = f" ({origin.source.file}:{origin.line})" if origin else ""
        name = shown(policy.classes[other.class_].name)
        return at.error(
            f"{what} never matches: rule {other.number} of {name}{where} hides it",
            "The first match wins. Move the narrower rule up, or exclude it from the wider one.",
        )

    if other := hider(entry.rule):
        yield warning(place, "this rule", other)
        return
    for key, alternatives in conditions.items():
        for index, value in enumerate(alternatives if len(alternatives) > 1 else ()):
            if other := hider(Rule({**conditions, key: (value,)})):
                what = shown(value) if isinstance(value, str) else f"uid {value[0]}"
                yield warning(place / key / index, what, other)


def _hides(earlier: Entry, rule: Rule, exclusions: tuple[Rule, ...]) -> bool:
    return _covers(earlier.rule, rule) and all(
        exclusion in exclusions or _disjoint(exclusion, rule) for exclusion in earlier.exclude
    )


def _covers(wide: Rule, narrow: Rule) -> bool:
    """Every thread that `narrow` matches, `wide` matches too. False when in doubt."""
    for key, values in wide.conditions.items():
        taken = narrow.conditions.get(key) or _ANYTHING.get(key)
        if not taken or not all(any(_includes(key, w, n) for w in values) for n in taken):
            return False
    return True


def _disjoint(one: Rule, other: Rule) -> bool:
    """No thread matches both, as `other` spells out names that `one` does not take."""
    return any(
        not any("*" in name or _includes(key, w, name) for w in patterns for name in names)
        for key in ("comm", "process", "cgroup")
        if (patterns := one.conditions.get(key)) and (names := other.conditions.get(key))
    )


def _includes(key: str, wide: Any, narrow: Any) -> bool:
    """Patterns hold no literal `*`, so only a wildcard can match the other's wildcard."""
    if key in NAME_KEYS:
        return all(globs.comm_matches(wide, form) for form in globs.kept_forms(narrow))
    if key == "cgroup":
        parts = globs.pattern_components
        return globs.path_matches(parts(wide), parts(narrow), opaque=b"**")
    if key == "uid":
        return bool(wide[0] <= narrow[0] and narrow[1] <= wide[1])
    return bool(wide == narrow)
