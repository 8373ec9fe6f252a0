"""Read the tables of a policy file into checked values."""

from collections.abc import Callable, Mapping
from typing import Any

from scx_policies.policy import values
from scx_policies.policy.model import CLASS_KEYS, FLAG_KEYS, FORMAT, MAX_VALUES, NAME_KEYS, Rule
from scx_policies.policy.source import Place

Reader = Callable[[Any, Place], Any]

# Words that people bring from other tools, and what they are called here.
_SYNONYMS = {
    "user": "uid",
    "thread": "comm",
    "name": "comm",
    "pcomm": "process",
    "kthread": "kernel",
    "except": "exclude",
    "not": "exclude",
    "rules": "match",
    "layer": "class",
    "ceiling": "max_share",
    "limit": "max_share",
    "guarantee": "min_share",
    "weight": "min_share",
    "affinity": "cpus",
    "base": "extends",
}


def read_table(table: object, place: Place, readers: Mapping[str, Reader]) -> dict[str, Any]:
    if not isinstance(table, dict):
        example = '{ comm = "render*" }' if "comm" in readers else f"[{place.key}]"
        raise place.error(f"{values.shown(table)} is not a table", f"Write it as {example}.")
    for key in table:
        if key not in readers:
            raise (place / key).error("unknown key", _advice(key, readers))
    return {key: readers[key](value, place / key) for key, value in table.items()}


def _advice(key: str, readers: Mapping[str, Reader]) -> str:
    homes = {
        'inside an entry of `match`, as in match = [{ comm = "render*" }]': RULE,
        "under a [[class]]": CLASS,
        "at the top of the file, above the first [[class]]": POLICY,
    }
    if _SYNONYMS.get(key) in readers:
        return values.suggest(_SYNONYMS[key], readers)
    for home, known in homes.items():
        if key in known and known is not readers and readers is not _CONFINE:
            return f"`{key}` belongs {home}."
    return values.suggest(key, readers)


def _one(convert: Callable[[object], Any]) -> Reader:
    def read(value: object, place: Place) -> Any:
        with place.blamed():
            return convert(value)

    return read


def _each(read_item: Reader, may_be_empty: bool = False) -> Reader:
    """A list, or a single item that stands for a list of one."""

    def read(value: object, place: Place) -> tuple[Any, ...]:
        if not isinstance(value, list):
            return (read_item(value, place),)
        if not value and not may_be_empty:
            raise place.error("the list is empty", "Give a value, or remove the key.")
        if len(value) > MAX_VALUES:
            problem = f"{len(value)} entries are more than the limit of {MAX_VALUES}"
            raise place.error(problem, "Cover several with one pattern, such as `job_*`.")
        return tuple(read_item(item, place / index) for index, item in enumerate(value))

    return read


def _rule(table: object, place: Place) -> Rule:
    conditions = read_table(table, place, RULE)
    exclude = conditions.pop("exclude", ())
    return Rule(conditions, exclude, place)


def _exclusion(table: object, place: Place) -> Rule:
    conditions = read_table(table, place, _CONDITIONS)
    if not conditions:
        raise place.error("an empty entry excludes every thread", "Give it a key, or remove it.")
    return Rule(conditions, place=place)


def _format(value: object) -> None:
    if value != FORMAT:
        raise values.Invalid(
            f"this scxctl reads format {FORMAT}, not {values.shown(value)}", "Upgrade scx-policies."
        )


def _rank_by(value: object) -> str:
    if (word := values.text(value)) not in ("class", "weight"):
        advice = values.suggest(word, ("class", "weight"))
        raise values.Invalid(f'{values.shown(word)} is not "class" or "weight"', advice)
    return word


def _class_tables(value: object, place: Place) -> list[Any]:
    if not isinstance(value, list) or not all(isinstance(table, dict) for table in value):
        raise place.error("this is not a list of classes", "Start each class with [[class]].")
    return value


_CONDITIONS: dict[str, Reader] = {
    **dict.fromkeys(NAME_KEYS, _each(_one(values.name_pattern))),
    "cgroup": _each(_one(values.cgroup_pattern)),
    "uid": _each(_one(values.uid_range)),
    **dict.fromkeys(FLAG_KEYS, _one(lambda value: (values.flag(value),))),
    **dict.fromkeys(CLASS_KEYS, _each(_one(values.label))),
}
RULE = _CONDITIONS | {"exclude": _each(_exclusion, may_be_empty=True)}
_CONFINE = {"cgroups": _CONDITIONS["cgroup"], "uids": _CONDITIONS["uid"]}

SETTINGS: dict[str, Reader] = {
    "slice_us": _one(values.slice_us),
    "preempt": _one(values.flag),
    "min_share": _one(values.percent),
    "max_share": _one(values.percent),
    "cpus": _one(values.cpu_set),
    "priority_cpus": _one(values.cpu_set),
    "reserve_cores": _one(values.flag),
    "avoid_reserved": _one(values.flag),
}
CLASS: dict[str, Reader] = {
    "name": _one(values.label),
    "match": _each(_rule, may_be_empty=True),
    "also_match": _each(_rule),
    "exclude": RULE["exclude"],
    "before": _one(values.label),
    **SETTINGS,
}
POLICY: dict[str, Reader] = {
    "format": _one(_format),
    "name": _one(values.label),
    "description": _one(values.text),
    "extends": _one(values.label),
    "rank_by": _one(_rank_by),
    "confine": lambda table, place: read_table(table, place, _CONFINE),
    "class": _class_tables,
}
