"""Where threads run, by counts: timing across emulated CPUs means little.

Node 0 has the cores {0, 1} and {2, 3}, and node 1 has {4, 5} and {6, 7}.
"""

import os
import time
from collections import Counter

import pytest

from support.control import wait_until

pytestmark = pytest.mark.vm(cpus=8, smt=2, nodes=2, gpus=(1, 0))

ALL, NODE_0, NODE_1 = set(range(8)), {0, 1, 2, 3}, {4, 5, 6, 7}
SLEEPER = (5_000, 100)


def setting(class_, lines):
    return f'[[class]]\nname = "{class_}"\n{lines}\n'


def wakeups(crowd, sleeper, count=30):
    """Watches that many wake-ups. Gives the fraction of them on a set of CPUs."""
    crowd.settle()
    wait_until(lambda: sleeper.wakeups() >= count, 120)
    tally = [sleeper.wakeups_on({cpu}) for cpu in range(8)]
    print(f"wake-ups by CPU: {tally}")
    return lambda cpus: sum(tally[cpu] for cpu in cpus) / sum(tally)


def started_on(crowd, cpu, name, allowed=ALL, **options):
    workers = crowd.add(name, cpus={cpu}, **options)
    crowd.settle()
    workers.allow(allowed)
    return workers


def mostly(condition, looks=20):
    """Kernel threads come and go, so some looks may catch a thread on the move."""
    wait_until(condition, 60)
    seen = [time.sleep(0.05) or condition() for _ in range(looks)]
    return sum(seen) >= 0.7 * looks


def test_a_thread_stays_on_its_cpu(crowd):
    sleeper = started_on(crowd, 5, "shell", work=SLEEPER)
    before = sleeper.migrations()
    on = wakeups(crowd, sleeper, 100)
    assert sleeper.migrations() - before < 15
    assert on(NODE_1) > 0.9


def test_a_displaced_thread_stays_on_its_node(crowd):
    sleeper = started_on(crowd, 6, "shell", work=SLEEPER)
    crowd.add("trainer_main", cpus={6})
    on = wakeups(crowd, sleeper)
    assert on({4, 5, 7}) > 0.8


def test_a_trainer_leaves_a_shared_core_for_a_whole_one(crowd):
    crowd.add("hog", cpus={5})
    trainer = started_on(crowd, 4, "trainer_main", work=SLEEPER)
    assert wakeups(crowd, trainer)({6, 7}) > 0.8


def test_a_trainer_preempts_the_lowest_class(crowd):
    crowd.add("pt_data_worker", cpus={4})
    crowd.add("hog", cpus={6})
    trainer = started_on(crowd, 4, "trainer_main", {4, 6}, work=SLEEPER)
    assert wakeups(crowd, trainer, 15)({6}) > 0.8


@pytest.mark.parametrize("policy", ["trainer-boost", "trainer-shared"])
def test_no_cpu_idles_beside_a_waiting_thread(crowd, use, policy):
    use(policy)
    hogs = started_on(crowd, 3, "hog", {2, 3, 4, 7}, count=4)
    assert mostly(lambda: set(hogs.cpus()) == {2, 3, 4, 7})


def test_a_feeder_does_not_wait_while_a_neighbour_runs(crowd):
    crowd.add("trainer_main", cpus={4})
    crowd.add("hog", cpus={6})
    feeder = started_on(crowd, 4, "pt_data_worker", {4, 6})
    assert mostly(lambda: feeder.cpus() == [6])


def test_load_evens_out_among_busy_cpus(crowd):
    crowd.add("hog", cpus={6})
    hogs = started_on(crowd, 4, "hog", {4, 6}, count=9)
    assert mostly(lambda: 3 <= Counter(hogs.cpus())[6] <= 5)


def test_a_starved_class_spreads_to_claim_its_share_of_every_cpu(crowd):
    for cpu in (4, 6):
        crowd.add("trainer_main", cpus={cpu})
    hogs = started_on(crowd, 4, "hog", {4, 6}, count=6)
    # They may gather again: a paused vCPU looks like one with time to spare.
    wait_until(lambda: 6 in hogs.cpus(), 60)


def test_affinity_holds_beside_idle_cpus(crowd):
    trainers = crowd.add("trainer_main", 4, work=SLEEPER, cpus={2, 7})
    assert wakeups(crowd, trainers, 100)({2, 7}) == 1


def test_threads_leave_a_cpu_that_a_real_time_hog_takes(crowd):
    hogs = started_on(crowd, 4, "hog", {4, 6}, count=4)
    real_time = crowd.add("real-time", cpus={4})
    os.sched_setscheduler(real_time.pids[0], os.SCHED_FIFO, os.sched_param(1))
    crowd.settle()
    assert mostly(lambda: hogs.cpus() == [6] * 4)


def test_a_limit_holds_across_cpus(crowd):
    hogs = crowd.add("hog", 3, cgroup=crowd.cgroup("job", limit=50), cpus=NODE_1)
    assert 0.25 < crowd.shares(hogs, seconds=6)[0] < 0.75  # 3 without the limit


def test_a_class_is_confined_to_its_cpus(crowd, use):
    feeders = crowd.add("pt_data_worker", 3)
    sleeper = crowd.add("pt_data_worker", work=SLEEPER)
    pinned = crowd.add("pt_data_worker", work=SLEEPER, cpus={1, 2})
    crowd.settle()
    use(changes=setting("feeder", 'cpus = "6-7"'))
    assert mostly(lambda: set(feeders.cpus()) == {6, 7})
    assert wakeups(crowd, sleeper, 10)({6, 7}) == 1
    assert wakeups(crowd, pinned, 10)({1, 2}) == 1  # affinity wins, and it still runs


def test_a_class_has_first_call_on_its_cpus(crowd, use):
    use(changes=setting("feeder", 'priority_cpus = "6-7"'))
    sleeper = started_on(crowd, 1, "pt_data_worker", work=SLEEPER)
    assert wakeups(crowd, sleeper)({6, 7}) > 0.8
    groups = [crowd.add(name, cpus={6}) for name in ("pt_data_worker", "trainer_main")]
    feeder, trainer = crowd.shares(*groups, seconds=3)
    assert feeder > 2 * trainer


def test_trainer_isolate_keeps_a_trainers_core_clear(crowd, use):
    crowd.add("trainer_main", cpus={4})
    hogs = started_on(crowd, 5, "hog", {4, 5, 6}, count=2)
    feeder = started_on(crowd, 5, "pt_data_worker", {4, 5, 6})
    assert mostly(lambda: 5 in hogs.cpus() + feeder.cpus())
    use("trainer-isolate")
    assert mostly(lambda: set(hogs.cpus() + feeder.cpus()) == {6})
