"""List, show and check policies. None of this touches the kernel."""

from dataclasses import dataclass

from scx_policies.policy import PolicyError, builtin_names, load_policy, to_toml
from scx_policies.policy.lint import Problem, lint
from scx_policies.policy.parser import find_source, policy_from


@dataclass(frozen=True)
class Summary:
    name: str
    description: str
    classes: list[str]


@dataclass(frozen=True)
class Catalog:
    policies: list[Summary]


@dataclass(frozen=True)
class Text:
    name: str
    toml: str


@dataclass(frozen=True)
class Check:
    valid: bool
    policy: str | None
    classes: list[str]
    rules: int
    problems: list[Problem]


def list_builtin() -> Catalog:
    policies = map(load_policy, builtin_names())
    return Catalog([Summary(one.name, one.description, one.class_names) for one in policies])


def show(name_or_path: str, full: bool = False) -> Text:
    """A built-in policy as its authors wrote it; with `full`, or for a file, as it takes effect."""
    source = find_source(name_or_path)
    policy = policy_from(source)
    as_written = name_or_path in builtin_names() and not full
    return Text(policy.name, source.text if as_written else to_toml(policy))


def check(name_or_path: str) -> Check:
    try:
        policy = load_policy(name_or_path)
    except PolicyError as error:
        return Check(False, None, [], 0, [Problem.of(error)])
    return Check(True, policy.name, policy.class_names, len(policy.entries()), lint(policy))
