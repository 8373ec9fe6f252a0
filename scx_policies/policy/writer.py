"""Write a policy as TOML that reads back as the same policy."""

import json
from typing import Any

from scx_policies.policy.model import FORMAT, Class, Policy, Rule
from scx_policies.policy.tables import SETTINGS
from scx_policies.topology import format_cpu_list

_COMMENTS = {
    "rank_by": "which comes first: classes, or cgroup weights",
    "slice_us": "the longest turn on a CPU while others wait",
    "preempt": "a waking thread takes the CPU from a later class",
    "min_share": "guaranteed percent of each CPU",
    "max_share": "ceiling, in percent of all CPUs",
    "cpus": "runs only on these",
    "priority_cpus": "has first call on these",
    "reserve_cores": "cores where it has run lately are reserved",
    "avoid_reserved": "keeps off reserved cores",
}


def to_toml(policy: Policy) -> str:
    """Complete: it extends nothing, and relies on no default that has a value."""
    lines = [_pair("format", FORMAT), _pair("name", policy.name)]
    lines += [_pair("description", policy.description)] if policy.description else []
    lines.append(_pair("rank_by", policy.rank_by))
    confine = {"cgroups": policy.confine_cgroups, "uids": policy.confine_uids}
    if any(confine.values()):
        lines += ["", "[confine]  # all other threads fall in the last class"]
        lines += [f"{key} = {_list(given)}" for key, given in confine.items() if given]
    for class_ in policy.classes:
        lines += ["", "[[class]]", *_class(class_, last=class_ is policy.classes[-1])]
    return "\n".join(lines) + "\n"


def rule_text(rule: Rule) -> str:
    """An inline table, as in a file."""
    pairs = [
        f"{key} = {_value(given[0]) if len(given) == 1 else _list(given)}"
        for key, given in rule.conditions.items()
    ]
    pairs += [f"exclude = {_list(rule.exclude)}"] if rule.exclude else []
    return f"{{ {', '.join(pairs)} }}" if pairs else "{}"


def _class(class_: Class, last: bool) -> list[str]:
    lines = [_pair("name", class_.name)]
    if not last:
        lines += ["match = [", *(f"  {rule_text(rule)}," for rule in class_.rules), "]"]
    if class_.exclude:
        lines.append(f"exclude = {_list(class_.exclude)}")
    settings = ((key, getattr(class_, key)) for key in SETTINGS)
    return lines + [_pair(key, value) for key, value in settings if value is not None]


def _pair(key: str, value: object) -> str:
    line = f"{key} = {_value(value)}"
    return f"{line:<23} # {_COMMENTS[key]}" if key in _COMMENTS else line


def _list(items: tuple[Any, ...]) -> str:
    return f"[{', '.join(map(_value, items))}]"


def _value(value: object) -> str:
    match value:
        case Rule():
            return rule_text(value)
        case frozenset():
            return f'"{format_cpu_list(value)}"'
        case (low, high):
            return str(low) if low == high else f'"{low}-{high}"'
        case str():
            quoted = json.dumps(value, ensure_ascii=False)
            if quoted.isprintable():
                return quoted
            return "".join(c if c.isprintable() else f"\\U{ord(c):08x}" for c in quoted)
    return json.dumps(value)
