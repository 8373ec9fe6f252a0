"""Turn a policy file, and the built-in policy that it extends, into a Policy."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from scx_policies.policy import tables, values
from scx_policies.policy.model import CLASS_KEYS, MAX_CLASSES, Class, Policy
from scx_policies.policy.source import Place, PolicyError, Source

_BUILTIN = Path(__file__).parent / "builtin"
_LAST_CLASS: dict[str, Any] = {"preempt": False, "min_share": 3.5}  # its own defaults


@dataclass
class _Draft:
    """A class as written, before defaults."""

    given: dict[str, Any]
    place: Place

    @property
    def name(self) -> str:
        return str(self.given["name"])


def builtin_names() -> list[str]:
    return sorted(path.stem for path in _BUILTIN.glob("*.toml"))


def find_source(policy: str | os.PathLike[str]) -> Source:
    """A built-in policy's name means that policy, whatever files the current folder holds."""
    name, builtin = os.fspath(policy), builtin_names()
    if isinstance(policy, str) and name in builtin:
        return Source.read(_BUILTIN / f"{name}.toml", name)
    if not os.path.lexists(name):
        nearby = [f"{name}.toml"] if os.path.exists(f"{name}.toml") else builtin
        fix = (
            "Check the path." if "/" in name and nearby is builtin else values.suggest(name, nearby)
        )
        raise PolicyError("there is no such file or built-in policy", fix, name)
    return Source.read(Path(name), name)


def load_policy(policy: str | os.PathLike[str]) -> Policy:
    """A built-in policy by name, or a file."""
    return policy_from(find_source(policy))


def parse_policy(text: str, file: str = "policy") -> Policy:
    return policy_from(Source(text, file))


def policy_from(source: Source) -> Policy:
    top, drafts = _read(source)
    root = Place(source)
    if not drafts:
        raise root.error("the policy has no class", 'Add [[class]] and, below it, name = "rest".')
    with (root / "name").blamed():
        name = top.get("name") or values.label(Path(source.file).stem)
    policy = Policy(
        name,
        tuple(_finish(draft, last=draft is drafts[-1]) for draft in drafts),
        top.get("description", ""),
        top.get("rank_by", "class"),
        top.get("confine", {}).get("cgroups", ()),
        top.get("confine", {}).get("uids", ()),
        root,
    )
    with root.blamed():
        policy.check_size()
    _check_shares(policy, drafts, root)
    _check_relations(policy, root)
    return policy


def _read(source: Source) -> tuple[dict[str, Any], list[_Draft]]:
    """The top-level keys and the classes, laid over those of the policy that it extends."""
    root = Place(source)
    top = tables.read_table(source.parse(), root, tables.POLICY)
    drafts: list[_Draft] = []
    if base := top.get("extends"):
        if base not in builtin_names():
            problem = f"there is no built-in policy {values.shown(base)}"
            raise (root / "extends").error(problem, values.suggest(base, builtin_names()))
        inherited, drafts = _read(find_source(base))
        top.setdefault("rank_by", inherited.get("rank_by", "class"))
    seen = set()
    for index, table in enumerate(top.get("class", ())):
        place = root / "class" / index
        draft = _Draft(tables.read_table(table, place, tables.CLASS), place)
        if "name" not in draft.given:
            raise place.error("this class has no name", 'Add name = "...".')
        if draft.name in seen:
            problem = f"there are two classes named {values.shown(draft.name)}"
            raise (place / "name").error(problem, "Rename one, or join their rules.")
        seen.add(draft.name)
        _add(drafts, draft, extending=bool(base))
        if len(drafts) > MAX_CLASSES:
            problem = f"more classes than the limit of {MAX_CLASSES}"
            raise place.error(problem, "Join classes that have the same settings.")
    return top, drafts


def _add(drafts: list[_Draft], draft: _Draft, extending: bool) -> None:
    """Change the class of that name, or else insert a new one."""
    names = [other.name for other in drafts]
    position = len(drafts) - 1 if extending else len(drafts)
    if draft.name in names:
        position = names.index(draft.name)
        draft.given = drafts.pop(position).given | draft.given
        names.remove(draft.name)
    elif extending and "match" not in draft.given:
        problem = f"the extended policy has no class {values.shown(draft.name)}"
        advice = f"{values.suggest(draft.name, names)} A new class needs `match`."
        raise (draft.place / "name").error(problem, advice)
    if more := draft.given.pop("also_match", ()):
        draft.given["match"] = draft.given.get("match", ()) + more
    if before := draft.given.pop("before", None):
        if before not in names:
            problem = f"no class {values.shown(before)} has been defined so far"
            advice = values.suggest(before, names) if names else "Remove the key."
            raise (draft.place / "before").error(problem, advice)
        position = names.index(before)
    drafts.insert(position, draft)


def _finish(draft: _Draft, last: bool) -> Class:
    given, name = dict(draft.given), values.shown(draft.name)
    if last and (key := next((key for key in ("match", "exclude") if given.get(key)), None)):
        raise (draft.place / key).error(
            f"{name} is the last class, which takes every other thread and so has no rules",
            'End the policy with a class that has none: [[class]] and, below it, name = "rest".',
        )
    if not last and "match" not in given:
        raise draft.place.error(
            f"{name} has no `match`, and only the last class may go without",
            'Add match = [{ comm = "..." }], or move the class to the end.',
        )
    defaults = (_LAST_CLASS if last else {}) | {"rules": given.pop("match", ())}
    defaults["min_share"] = min(defaults.get("min_share", 1.0), given.get("max_share", 100))
    class_ = Class(**defaults | given)
    if class_.min_share > (class_.max_share or 100):
        raise (draft.place / "max_share").error(
            f"{class_.max_share:g} is below the class's min_share of {class_.min_share:g}",
            "Raise max_share, or lower min_share.",
        )
    if class_.cpus and class_.priority_cpus and not class_.priority_cpus <= class_.cpus:
        raise (draft.place / "priority_cpus").error(
            "some of these are not among the class's `cpus`", "Add them there, or remove them here."
        )
    if class_.reserve_cores and class_.avoid_reserved:
        raise (draft.place / "avoid_reserved").error(
            "a class cannot both reserve cores and avoid them", "Set one of the two to false."
        )
    return class_


def _check_shares(policy: Policy, drafts: list[_Draft], root: Place) -> None:
    if (total := round(sum(class_.min_share for class_ in policy.classes), 6)) > 100:
        written = [draft for draft in drafts if draft.place.source is root.source]
        largest = max(written, key=lambda draft: draft.given.get("min_share", 0))
        raise (largest.place / "min_share").error(
            f"the guaranteed shares add up to {total:g}%",
            "Keep them within 100. A class that gives none has 1, and the last class 3.5.",
        )


def _check_relations(policy: Policy, root: Place) -> None:
    names, entries = policy.class_names, policy.entries()
    anchors = {names[entry.class_] for entry in entries if entry.direct}
    for part in (part for entry in entries for part in (entry.rule, *entry.exclude)):
        for key in CLASS_KEYS:
            place = (part.place or root) / key
            for name in part.conditions.get(key, ()):
                if name not in names:
                    problem = f"there is no class {values.shown(name)}"
                    raise place.error(problem, values.suggest(name, names))
                if name not in anchors:
                    raise place.error(
                        f"{values.shown(name)} has no rule that is free of relations",
                        "A relation leads only to threads that such a rule catches: add one.",
                    )
