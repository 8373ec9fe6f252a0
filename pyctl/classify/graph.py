"""Compile a policy's rules to the decision graph that bpf/rules.h describes."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from scx_policies.policy import Policy, Rule, globs
from scx_policies.policy.model import CLASS_KEYS, RELATION_KEYS, Entry

# Cheap tests come first.
_ORDER = ("kernel", "main_thread", "inherited", *RELATION_KEYS, "uid", "cgroup", "comm", "process")


class Test(NamedTuple):
    kind: int
    yes: int
    no: int
    a: int
    b: int


class Graph:
    """Built backwards: each method takes the tests to go on to, and returns the one to start at.

    `constants` are the enumerators of bpf/rules.h.
    """

    def __init__(self, policy: Policy, constants: Mapping[str, int]) -> None:
        self.tests: list[Test] = []
        self.text = bytearray(1)
        self.cgroup_patterns: dict[int, int] = {}  # each one's offset in `text`, and its number
        self.marks: dict[tuple[str, str], int] = {}  # each relation's bit
        self._policy, self._constants = policy, constants
        self._offsets: dict[bytes, int] = {}
        entries = policy.entries()
        self.class_entry = self._classes(entries)
        self.marks_entry = self._marks([entry for entry in entries if entry.direct])
        self.process_entry = self._process_names(entries)

    def marks_for(self, *keys: str) -> int:
        return sum(bit for (key, _), bit in self.marks.items() if key in keys)

    def _classes(self, entries: list[Entry]) -> int:
        last = len(self._policy.classes) - 1
        start = self._add("VERDICT", a=last, b=self._constants["RULE_NONE"])
        for index, entry in reversed(list(enumerate(entries))):
            start = self._entry(entry, self._add("VERDICT", a=entry.class_, b=index), start)
        outside = self._add("VERDICT", a=last, b=self._constants["RULE_OUTSIDE"])
        return self._rule(self._policy.scope, start, outside)

    def _marks(self, direct: list[Entry]) -> int:
        start = end = self._add("VERDICT")
        for entry in reversed(direct):
            name = self._policy.classes[entry.class_].name
            marks = sum(self.marks.get((key, name), 0) for key in CLASS_KEYS)
            if marks or start != end:
                start = self._entry(entry, self._add("MARK", end, a=marks), start)
        for (key, pattern), bit in self.marks.items():
            if key not in CLASS_KEYS:
                named: dict[str, tuple[Any, ...]] = {"comm": (pattern,), "inherited": (False,)}
                if key == "has_worker":
                    named["main_thread"] = (True,)
                start = self._rule(Rule(named), self._add("MARK", start, a=bit), start)
        return self._rule(self._policy.scope, start, end)

    def _process_names(self, entries: list[Entry]) -> int:
        names = {name for entry in entries for key, name in entry.conditions() if key == "process"}
        end = self._add("VERDICT")
        return self._rule(Rule({"comm": tuple(names)}), self._add("MARK", end, a=1), end)

    def _entry(self, entry: Entry, yes: int, no: int) -> int:
        for exclusion in entry.exclude:
            yes = self._rule(exclusion, no, yes)
        return self._rule(entry.rule, yes, no)

    def _rule(self, rule: Rule, yes: int, no: int) -> int:
        for key in sorted(rule.conditions, key=_ORDER.index, reverse=True):
            start = no
            for value in rule.conditions[key]:
                start = self._condition(key, value, yes, start)
            yes = start
        return yes

    def _condition(self, key: str, value: Any, yes: int, no: int) -> int:
        if key in ("comm", "process"):
            for form in globs.kept_forms(value):
                no = self._add(key.upper(), yes, no, self._offset(form))
            return no
        if key == "cgroup":
            deep = bytes([self._constants["ANY_COMPONENTS"]])
            parts = globs.pattern_components(value)
            offset = self._offset(b"".join(deep if p == b"**" else p + b"/" for p in parts))
            number = self.cgroup_patterns.setdefault(offset, len(self.cgroup_patterns))
            return self._add("CGROUP", yes, no, number)
        if key == "uid":
            return self._add("UID", yes, no, *value)
        if key in RELATION_KEYS:
            bit = self.marks.setdefault((key, value), 1 << len(self.marks))
            return self._add("FACT", yes, no, bit)
        fact = self._constants[f"FACT_{key.upper()}"]
        return self._add("FACT", yes, no, fact) if value else self._add("FACT", no, yes, fact)

    def _add(self, kind: str, yes: int = 0, no: int = 0, a: int = 0, b: int = 0) -> int:
        self.tests.append(Test(self._constants[f"TEST_{kind}"], yes, no, a, b))
        return len(self.tests) - 1

    def _offset(self, pattern: bytes) -> int:
        if pattern not in self._offsets:
            self._offsets[pattern] = len(self.text)
            self.text += pattern + b"\0"
        return self._offsets[pattern]
