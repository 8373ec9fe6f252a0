"""The kernel's classifier agrees with the plain matcher, over random policies and hosts."""

import os
import random
from collections import Counter

import pytest

from pyctl.classify.snapshot import read_threads
from scx_policies.policy import Class, Policy, Rule, matcher, to_toml
from support.policies import KEYS, UIDS, path_pattern, random_name, random_path, random_policy
from support.puppets import Puppet

pytestmark = pytest.mark.vm

SIZES = [(1, 22), pytest.param(2, 88, marks=pytest.mark.slow)]


def disagreements(classifier, threads):
    expected, seen = matcher.classify(classifier.policy, threads), classifier.scan()
    found = {tid: (one.class_, one.rule, one.outside) for tid, one in seen.items()}
    return expected, [
        (t, found[t.tid], expected[t.tid]) for t in threads if found[t.tid] != expected[t.tid]
    ]


def bystanders():
    """This process, its ancestors and one kernel thread: relations reach them too."""
    threads, pids = read_threads(), [2, os.getpid()]
    for pid in pids:
        pids += {thread.parent for thread in threads if thread.pid == pid} - {0}
    return [thread for thread in threads if thread.pid in pids]


def act(rng, stage):
    """One random event. False if the kernel may notice it only when a worker is next classified."""
    tids = [tid for tid in stage.facts if tid != stage.reaper.tid]
    if len(tids) < 3:
        stage.start("a")
        return True
    puppet = Puppet(stage, rng.choice(tids))
    size = sum(thread.pid == puppet.pid for thread in stage.facts.values())
    verbs = ["name", "name", "name", "same name", "move", "move", "uid", "exec"]
    match rng.choice(verbs + (["thread", "fork", "fork"] * 2 if len(tids) < 20 else ["exit"] * 4)):
        case "name":
            puppet.name(random_name(rng))
        case "same name":
            puppet.name(stage.facts[puppet.tid].comm)
        case "move":
            puppet.move(random_path(rng))
        case "uid":
            puppet.uid(rng.choice(UIDS))
        case "thread":
            puppet.thread()
        case "fork":
            puppet.fork()
        case "exec" if size == 1:
            puppet.exec(rng.choice(["a", "b", "ab"]))
        case "exit":
            puppet.exit()
            return puppet.tid == puppet.pid or size > 2
    return True


@pytest.mark.parametrize(("seed", "policies"), SIZES)
def test_random_policies_over_a_changing_host(classifier, stage, seed, policies):
    rng, deciding = random.Random(seed), Counter()
    classifier.install(random_policy(rng))
    others = bystanders()
    for _ in range(60):
        act(rng, stage)
    for turn in range(policies):
        policy = random_policy(rng, KEYS[turn % len(KEYS)])
        classifier.install(policy)
        for _ in range(5):
            expected, wrong = disagreements(classifier, [*others, *stage.facts.values()])
            assert not wrong, to_toml(policy)
            entries = policy.entries()
            for rule in {verdict.rule for verdict in expected.values()} - {None}:
                deciding.update(entries[rule].rule.conditions.keys())
            if not all([act(rng, stage) for _ in range(3)]):
                classifier.install(policy)
    assert set(deciding) == set(KEYS), "some keys never decided a class"


def test_random_cgroup_patterns(classifier, stage):
    rng = random.Random(4)
    classifier.install(random_policy(rng))
    parent = stage.start()
    for _ in range(30):
        parent.fork().move(random_path(rng))
    caught = set()
    for _ in range(12):
        patterns = sorted({path_pattern(rng) for _ in range(25)}, key=lambda p: (-len(p), p))
        rules = tuple(Rule({"cgroup": (pattern,)}) for pattern in patterns)
        classifier.install(Policy("paths", (Class("caught", rules), Class("rest"))))
        expected, wrong = disagreements(classifier, list(stage.facts.values()))
        assert not wrong, patterns
        caught |= {patterns[v.rule] for v in expected.values() if v.rule is not None}
    assert len(caught) > 30
