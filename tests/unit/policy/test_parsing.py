"""Policy files: what they mean, and what is said of bad ones."""

import random
import re
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scx_policies.errors import UsageError
from scx_policies.policy import (
    PolicyError,
    builtin_names,
    load_policy,
    model,
    parse_policy,
    to_toml,
)
from scx_policies.policy.parser import find_source
from support.policies import random_policy, wide_policy

REST = '\n[[class]]\nname = "rest"\n'
RENDER = """\
name = "render-first"

[[class]]                    # earlier classes run first
name = "fast"
match = [
  { comm = "render*", cgroup = "/jobs/*/step_0/**" },
  { comm = "[DALI]*" },
]

[[class]]
name = "rest"
"""


def one_class(lines):
    return f'[[class]]\nname = "a"\n{lines}{REST}'


def refusal(text):
    with pytest.raises(PolicyError) as caught:
        parse_policy(text, "p.toml")
    return caught.value


def test_defaults():
    fast, rest = parse_policy(RENDER).classes
    assert fast.rules[0].conditions == {"comm": ("render*",), "cgroup": ("/jobs/*/step_0/**",)}
    assert (fast.slice_us, fast.preempt, fast.min_share, fast.max_share) == (5000, True, 1, None)
    assert (rest.preempt, rest.min_share) == (False, 3.5)


@pytest.mark.parametrize(
    "raw",
    [
        RENDER.encode("utf-8-sig"),
        RENDER.encode("utf-16"),
        RENDER.replace("\n", "\r\n").encode(),
        RENDER.replace("\n", "\r").encode(),
        RENDER.replace("\n", " \t\n  ").encode(),
        RENDER.replace('"/jobs', '"/sys/fs/cgroup//jobs').replace('**"', '**/ "').encode(),
        RENDER.replace('"/jobs', '"jobs').encode(),
    ],
    ids=["bom", "utf-16", "crlf", "cr", "spaces", "mount", "relative"],
)
def test_a_file_as_people_save_it(tmp_path, raw):
    (tmp_path / "p.toml").write_bytes(raw)
    assert load_policy(tmp_path / "p.toml") == parse_policy(RENDER)


def test_a_file_without_a_name_takes_its_own(tmp_path):
    (tmp_path / "обучение.toml").write_text(REST)
    assert load_policy(tmp_path / "обучение.toml").name == "обучение"


def test_extending_changes_only_what_differs():
    base = load_policy("trainer-shared")
    policy = parse_policy("""
        extends = "trainer-shared"
        class = [
          { name = "feeder", slice_us = 20000, also_match = { comm = "ffmpeg" } },
          { name = "sound", before = "critical", match = { process = "pipewire" } },
          { name = "builds", match = { process = "make" } },
        ]""")
    assert policy.class_names == ["sound", "critical", "trainer", "feeder", "builds", "other"]
    assert policy.rank_by == "weight"
    assert policy.classes[1:3] + policy.classes[5:] == base.classes[:2] + base.classes[3:]
    assert policy.classes[3].rules[:-1] == base.classes[2].rules
    assert policy.classes[3].slice_us == 20000


@pytest.mark.parametrize(
    ("text", "line", "key", "advice"),
    [
        (RENDER.replace('comm = "[', 'comn = "['), 7, "comn", "`comm`"),
        (RENDER.replace("match", "matches"), 5, "matches", "`match`"),
        (RENDER + "slice = 5000", 12, "slice", "`slice_us`"),
        (RENDER + "ceiling = 5", 12, "ceiling", "`max_share`"),
        (RENDER + 'extends = "fair"', 12, "extends", "top of the file"),
        (RENDER + 'comm = "x"', 12, "comm", "inside an entry of `match`"),
        (RENDER + 'slice_us = "5ms"', 12, "slice_us", "microseconds"),
        (RENDER + "slice_us = 99", 12, "slice_us", "microseconds"),
        (RENDER + "min_share = nan", 12, "min_share", "percentage"),
        (RENDER + "min_share = 99.5", 12, "min_share", "within 100"),
        (RENDER + "min_share = 9\nmax_share = 5", 13, "max_share", "Raise max_share"),
        (RENDER + 'cpus = "3-1"', 12, "cpus", "0-3,8"),
        (RENDER + "cpus = [0]\npriority_cpus = 1", 13, "priority_cpus", "Add them"),
        (RENDER + 'match = [{ comm = "x" }]', 12, "match", "End the policy"),
        (RENDER + REST, 14, "name", "Rename"),
        (RENDER.replace('"fast"', "fast"), 4, None, "quotes"),
        ('\n\nextends = "trainer_bost"', 3, "extends", "`trainer-boost`"),
        ('extends = "trainer-boost"\n[[class]]\nname = "feeders"', 3, "name", "`feeder`"),
        ('[class]\nname = "a"', 1, "class", "[[class]]"),
        (RENDER.replace("match =", "match\xa0="), 5, None, "no-break space"),
        ("format = 2" + REST, 1, "format", "Upgrade"),
        ("", None, None, "[[class]]"),
        (one_class(""), 1, "class", "move the class to the end"),
        (one_class('match = ["x"]'), 3, "match", "{ comm ="),
        (one_class('match = { uid = "no-such-user" }'), 3, "uid", "range"),
        (one_class('match = { descends_from = "rset" }'), 3, "descends_from", "`rest`"),
        (one_class('match = { same_process_as = "a" }'), 3, "same_process_as", "add one"),
        (one_class('match = { comm = "pt_*_progress_thread" }'), 3, "comm", "start of the name"),
        (one_class('match = { comm = [\n"""a\\\n]""", # "\n\n 5] }'), 7, "comm", "quotes"),
        (one_class("[[class.match]]\n[[class.match]]\n'exclude'.uid = -1"), 5, "uid", "range"),
    ],
    ids=lambda value: str(value)[-14:],
)
def test_a_mistake_is_located_and_explained(text, line, key, advice):
    error = refusal(text)
    assert (error.file, error.line, error.key) == ("p.toml", line, key)
    assert advice in error.fix


def test_a_misspelt_policy_name():
    with pytest.raises(PolicyError, match="Did you mean `trainer-isolate`"):
        load_policy("trainer-isolated")


def rules(count, make):
    return one_class(f"match = [{','.join(map(make, range(count)))}]")


@pytest.mark.parametrize(
    ("limit", "make"),
    [
        (
            model.MAX_CLASSES,
            lambda n: "".join(f'[[class]]\nname="c{i}"\nmatch=[]\n' for i in range(n - 1)) + REST,
        ),
        (model.MAX_RULES, lambda n: rules(n, lambda i: f'{{comm="t{i}"}}')),
        (model.MAX_VALUES, lambda n: rules(2, lambda i: f"{{uid={list(range(i, n, 2))}}}")),
        (model.MAX_RELATIONS, lambda n: rules(n, lambda i: f'{{has_thread="t{i}"}}')),
        (model.MAX_PATTERN_BYTES // 1024, lambda n: rules(n, lambda i: f'{{cgroup="/{i:01023}"}}')),
    ],
    ids=["classes", "rules", "values", "relations", "pattern-bytes"],
)
def test_limits_are_exact(limit, make):
    assert parse_policy(make(limit)).classes[-1].name == "rest"
    assert "limit of" in refusal(make(limit + 1)).problem


def test_256_rules_with_long_paths_and_exclusions_fit():
    def rule(i):
        return f'{{comm="t{i}*",process="p",uid=5,cgroup="/{i:0189}",exclude={{comm=["a","b"]}}}}'

    assert len(parse_policy(rules(256, rule)).entries()) == 256


@pytest.mark.parametrize(
    "text",
    [
        "a = " + "[" * 200_000,
        "a." * 200_000 + "a = 1",
        '"a".' * 100_000 + "a = 1",
        "#" * 600_000,
        "a = " + "9" * 400_000,
        "a = " + '"""\\' * 100_000,
        "a = " + '\\"""\n' * 100_000,
        one_class("slice_us = 0x" + "f" * 400_000),
        one_class("cpus = 0x" + "f" * 400_000),
        rules(20_000, lambda i: "{}"),
    ],
    ids=range(10),
)
def test_monstrous_files_are_refused_quickly(tmp_path, text):
    (tmp_path / "p.toml").write_text(text)
    began = time.process_time()
    with pytest.raises(PolicyError) as caught:
        load_policy(tmp_path / "p.toml")
    assert time.process_time() - began < 5
    assert len(str(caught.value)) < 600


def test_confinement_replaces_only_what_is_given():
    policy = parse_policy('confine = { cgroups = "/a", uids = "root" }' + REST)
    assert policy.confined(cgroups=["b/"]).scope.conditions == {
        "uid": ((0, 0),),
        "cgroup": ("/b/**",),
    }
    with pytest.raises(UsageError, match="cannot confine"):
        policy.confined(cgroups=[""])


def test_written_policies_read_back_the_same():
    rng = random.Random(1)
    policies = [*map(load_policy, builtin_names()), parse_policy(wide_policy(2))]
    policies.append(parse_policy(REST + 'cpus = "0-3,8"\npriority_cpus = 8\nmax_share = 0.5'))
    for policy in [*policies, *(random_policy(rng) for _ in range(100))]:
        assert parse_policy(to_toml(policy)) == policy


@settings(derandomize=True, deadline=None)
@given(st.text(min_size=1, max_size=30))
def test_any_confinement_is_refused_or_survives_storage(pattern):
    try:
        policy = load_policy("fair").confined([pattern])
    except UsageError:
        return
    assert parse_policy(to_toml(policy)) == policy


def test_damaged_files_raise_nothing_but_policy_errors():
    rng, refused = random.Random(2), 0
    tokens = re.findall(
        r'"[^"\n]*"|\w+|\s+|.', re.sub("#.*", "", find_source("trainer-boost").text)
    )
    spare = [*set(tokens), "1e9", "-1", "{}", "[]", "1979-05-27", '""', "before", "also_match"]
    spare.sort()
    for _ in range(1000):
        damaged = tokens.copy()
        damaged[rng.choice([i for i, token in enumerate(tokens) if token.strip()])] = rng.choice(
            spare
        )
        try:
            parse_policy("".join(damaged))
        except PolicyError as error:
            refused += 1
            assert error.line and error.fix, error
    assert 500 < refused < 1000
