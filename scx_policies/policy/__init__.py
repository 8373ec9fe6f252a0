"""Policies: their model, their TOML form and the built-in ones."""

from scx_policies.policy.model import Class, Policy, Rule
from scx_policies.policy.parser import builtin_names, load_policy, parse_policy
from scx_policies.policy.source import PolicyError
from scx_policies.policy.writer import to_toml

__all__ = [
    "Class",
    "Policy",
    "PolicyError",
    "Rule",
    "builtin_names",
    "load_policy",
    "parse_policy",
    "to_toml",
]
