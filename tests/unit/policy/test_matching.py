"""Patterns, the plain matcher, and the warnings that rest on them."""

import random
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scx_policies.policy import builtin_names, globs, load_policy, parse_policy
from scx_policies.policy.lint import lint
from scx_policies.policy.matcher import Thread, classify
from support.policies import UIDS, random_name, random_path, random_policy

seeded = settings(derandomize=True, deadline=None, max_examples=300)


def as_regex(pattern, star):
    return star.join(map(re.escape, pattern.split("*")))


@seeded
@given(st.text("ab/*[?", max_size=6), st.text("ab/*[?", max_size=6))
def test_name_patterns_agree_with_regular_expressions(pattern, name):
    expected = bool(re.fullmatch(as_regex(pattern, ".*"), name))
    assert globs.comm_matches(pattern, name.encode()) == expected


@seeded
@given(
    st.lists(st.sampled_from(["**", "*", "a", "b", "a*", "*b", "a*b"]), max_size=5),
    st.lists(st.text("ab", min_size=1, max_size=2), max_size=5),
)
def test_path_patterns_agree_with_regular_expressions(pattern, path):
    regex = "".join(
        "([^/]+/)*" if part == "**" else as_regex(part, "[^/]*") + "/" for part in pattern
    )
    expected = bool(re.fullmatch(regex, "".join(f"{part}/" for part in path)))
    assert globs.cgroup_matches("/" + "/".join(pattern), "/" + "/".join(path)) == expected


def test_a_plain_name_matches_threads_that_inherited_it():
    policy = parse_policy('class = [{ name = "a", match = { comm = "x" } }, { name = "rest" }]')
    assert classify(policy, [Thread(5, 5, b"x", inherited=True)])[5].class_ == 0


def test_init_is_never_the_trainer_of_the_workers_that_it_adopts():
    threads = [
        Thread(1, 1, b"python", program="python"),
        Thread(5, 5, b"pt_data_worker", parent=1, program="python", forked=True),
    ]
    verdicts = classify(load_policy("trainer-boost"), threads)
    assert (verdicts[1].class_, verdicts[5].class_) == (3, 2)


def warnings_for(first, second):
    text = f"""[[class]]
        name = "a"
        match = [{first}]
        [[class]]
        name = "b"
        match = [{second}]
        [[class]]
        name = "c"
    """
    return [(problem.line, problem.message) for problem in lint(parse_policy(text, "p"))]


@pytest.mark.parametrize(
    ("first", "second", "hidden"),
    [
        ('{comm="r*"}', '{comm="render*",uid=5}', "this rule"),
        ('{comm="render*"}', '{comm="r*"}', None),
        ('{comm="r*",uid=5}', '{comm="render"}', None),
        ('{comm="*"}', '{cgroup="/a"}', "this rule"),
        ('{cgroup="/**"}', '{comm="a"}', "this rule"),
        ('{cgroup="/a/**"}', '{cgroup="/a/*/b/**"}', "this rule"),
        ('{cgroup="/a/*"}', '{cgroup="/a/**"}', None),
        ('{uid="0-99"}', "{uid=[5,100]}", "uid 5"),
        ('{comm="a*"}', '{comm=["b","ab"]}', '"ab"'),
        ('{comm="a*",exclude={comm="ab*"}}', '{comm="abc"}', None),
        ('{comm="a*",exclude={comm="ab*"}}', '{comm="ac"}', "this rule"),
        ('{comm="fifteen_bytes_a"}', '{comm="fifteen_bytes_ab"}', "this rule"),
    ],
)
def test_a_hidden_rule_is_reported(first, second, hidden):
    found = [warning for warning in warnings_for(first, second) if "hides" in warning[1]]
    message = f'{hidden} never matches: rule 1 of "a" (p:3) hides it'
    assert found == ([(6, message)] if hidden else [])


@pytest.mark.parametrize(
    ("rule", "words"),
    [
        ('{comm="checkpoint_writer"}', 'starts with "checkpoint_writ"'),
        ('{comm="worker[0-9]"}', "stands for itself"),
        ('{cgroup="/job_?"}', "stands for itself"),
        ('{process="python "}', "with a space"),
        ('{comm="ab",exclude={comm="a*"}}', "an exclusion removes all"),
    ],
)
def test_a_doubtful_pattern_is_reported(rule, words):
    [(line, message)] = warnings_for("", rule)
    assert line == 6 and words in message


def test_a_rule_that_is_called_hidden_catches_no_thread():
    rng, hidden = random.Random(3), 0
    for _ in range(120):
        policy = random_policy(rng)
        called = {
            warning.line for warning in lint(policy) if warning.message.startswith("this rule")
        }
        if not called:
            continue
        threads = [
            Thread(
                tid,
                tid - tid % 2,
                random_name(rng).encode()[:15],
                tid // 4 * 2,
                random_path(rng),
                rng.choice(UIDS),
            )
            for tid in range(2, 80)
        ]
        entries = policy.entries()
        caught = {
            entries[v.rule].rule.place.line
            for v in classify(policy, threads).values()
            if v.rule is not None
        }
        assert not caught & called
        hidden += len(called)
    assert hidden > 20


@pytest.mark.parametrize("name", builtin_names())
def test_built_in_policies_draw_no_warning(name):
    assert lint(load_policy(name)) == []
