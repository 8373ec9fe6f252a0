"""Random policies, names and paths, from alphabets so small that they often match."""

import json

from scx_policies.policy import PolicyError, parse_policy
from scx_policies.policy.model import CLASS_KEYS, FLAG_KEYS, NAME_KEYS

KEYS = [*NAME_KEYS, *CLASS_KEYS, *FLAG_KEYS, "cgroup", "uid"]
UIDS = [0, 1000, 1001, 2000]


def random_name(rng):
    stem = "".join(rng.choices("aab/é[", k=rng.randint(1, 3)))
    return stem if rng.random() < 0.85 else "abababababababé"[: rng.randint(13, 15)] + stem


def random_path(rng):
    depth = rng.randint(0, 4)
    return "/" + "/".join("".join(rng.choices("aabé", k=rng.randint(1, 3))) for _ in range(depth))


def _starred(rng, text):
    pieces = (rng.choice([c, c, c, "*", c + "*", "*" + c]) for c in text)
    return "".join(pieces)


def name_pattern(rng):
    name = random_name(rng)
    return name + rng.choice(["", "*"]) if len(name) > 3 else _starred(rng, name)


def path_pattern(rng):
    parts = [part for part in random_path(rng).split("/") if part]
    return "/" + "/".join(rng.choice(["**", "*", _starred(rng, part)]) for part in parts)


def _value(rng, key, classes):
    if key in FLAG_KEYS:
        return rng.choice([True, False])
    if key in CLASS_KEYS:
        return rng.choice(classes)
    if key == "uid":
        return rng.choice([*UIDS, "1000-1001", "1-4294967294"])
    make = path_pattern if key == "cgroup" else name_pattern
    return [make(rng) for _ in range(rng.randint(1, 3))]


def _table(rng, classes, keys=None, nested=False):
    keys = keys or dict.fromkeys(rng.sample([*KEYS, *["comm", "cgroup"] * 3], rng.randint(1, 2)))
    pairs = [f"{key} = {json.dumps(_value(rng, key, classes))}" for key in keys]
    if not nested and rng.random() < 0.25:
        pairs.append(f"exclude = [{_table(rng, classes, nested=True)}]")
    return f"{{ {', '.join(pairs)} }}"


def _random_text(rng, first_key):
    classes = [f"c{index}" for index in range(rng.randint(1, 5))]
    lines = ["[confine]"]
    if rng.random() < 0.15:
        lines.append(f"cgroups = {json.dumps([path_pattern(rng), path_pattern(rng)])}")
    if rng.random() < 0.1:
        lines.append('uids = ["0-1000"]')
    for name in classes:
        rules = [_table(rng, classes) for _ in range(rng.randint(1, 3))]
        if first_key and name == "c0":
            rules.insert(0, _table(rng, classes, [first_key]))
        lines += ["[[class]]", f'name = "{name}"', "match = [", *(f"{r}," for r in rules), "]"]
        if rng.random() < 0.2:
            lines.append(f"exclude = {_table(rng, classes, nested=True)}")
    return "\n".join([*lines, "[[class]]", 'name = "rest"'])


def random_policy(rng, first_key=None):
    """With `first_key`, its first rule tests that key, where no other rule can hide it."""
    while True:
        try:
            return parse_policy(_random_text(rng, first_key))
        except PolicyError as error:
            assert "relations" in error.problem, error


def wide_policy(rules_per_class):
    """Sixteen classes. None of its rules matches a thread that a test did not make for it."""
    lines = []
    for class_ in range(15):
        lines += ["[[class]]", f'name = "c{class_}"', "match = ["]
        for rule in range(rules_per_class):
            cgroup = f"/kubepods.slice/**/*-pod{class_}x{rule}.slice/*.scope"
            lines.append(f'{{ comm = "*w{class_}r{rule}_*", cgroup = "{cgroup}" }},')
        lines.append("]")
    return "\n".join([*lines, "[[class]]", 'name = "rest"'])
