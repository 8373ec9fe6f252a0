"""cpu.max and cpu.weight, which the kernel leaves to a sched_ext scheduler."""

import subprocess

import pytest

from pyctl import sched

pytestmark = pytest.mark.vm(cpus=1, icount=True)


def near(*shares):
    return pytest.approx(shares, abs=0.03)


@pytest.mark.parametrize("name", ["hog", "trainer_main"])
def test_a_limit_holds_alone_and_beside_others(crowd, name):
    limited = crowd.add(name, 4, cgroup=crowd.cgroup("job", limit=20))
    assert crowd.shares(limited) == near(0.2)
    assert crowd.shares(limited, crowd.add("hog")) == near(0.2, 0.8)


def test_a_parents_limit_covers_its_children_together(crowd):
    crowd.cgroup("pod", limit=20)
    first = crowd.add("trainer_main", 2, cgroup=crowd.cgroup("pod/a"))
    second = crowd.add("hog", 2, cgroup=crowd.cgroup("pod/b"))
    assert [sum(crowd.shares(first, second))] == near(0.2)


def test_nesting_deeply_is_no_way_out_of_a_limit(crowd):
    crowd.cgroup("pod", limit=20)
    for depth in range(1, 40):
        innermost = crowd.cgroup("pod" + "/x" * depth)
    assert crowd.shares(crowd.add("hog", 2, cgroup=innermost)) == near(0.2)


def test_a_limit_changes_under_load(crowd):
    hogs = crowd.add("hog", 3, cgroup=crowd.cgroup("job"))
    assert crowd.shares(hogs, seconds=0.2) == near(1)
    for percent in (20, 1, 60, 20):
        crowd.cgroup("job", limit=percent)
        assert crowd.shares(hogs) == near(percent / 100)


def test_a_limit_older_than_the_load_holds(crowd, use):
    sched.unload()
    hogs = crowd.add("hog", 3, cgroup=crowd.cgroup("job", limit=20))
    crowd.settle()
    use()
    assert crowd.shares(hogs) == near(0.2)


def test_a_thread_throttled_inside_the_kernel_does_not_stall_rcu(crowd, tmp_path):
    """The kernel ejects a scheduler after 21 s of that. `umount` waits for a grace period."""
    tight = crowd.cgroup("tight", limit=1)
    hogs = crowd.add("hog", 300, cgroup=tight)
    readers = crowd.add("hog", 4, work=("lookup",), cgroup=tight)
    crowd.settle(12)
    subprocess.run(["mount", "-t", "tmpfs", "none", tmp_path], check=True)
    umount = subprocess.Popen(["umount", tmp_path])
    assert sum(crowd.shares(hogs, readers, seconds=10)) < 0.02
    assert umount.poll() == 0


@pytest.mark.parametrize("policy", ["trainer-boost", "trainer-shared"])
@pytest.mark.parametrize("name", ["hog", "trainer_main"])
def test_weights_count_and_threads_do_not(crowd, use, policy, name):
    use(policy)
    many = crowd.add(name, 8, cgroup=crowd.cgroup("light", weight=100))
    one = crowd.add(name, 1, cgroup=crowd.cgroup("heavy", weight=300))
    many, one = crowd.shares(many, one)
    assert 2.5 < one / many < 3.5


def test_weights_nest_and_change(crowd):
    crowd.cgroup("team")
    first = crowd.add("hog", 1, cgroup=crowd.cgroup("team/a", weight=300))
    second = crowd.add("hog", 5, cgroup=crowd.cgroup("team/b"))
    third = crowd.add("hog", 2, cgroup=crowd.cgroup("solo"))
    assert crowd.shares(first, second, third) == near(0.375, 0.125, 0.5)
    crowd.cgroup("team", weight=400)
    assert crowd.shares(first, second, third) == near(0.6, 0.2, 0.2)


def test_weights_and_limits_hold_with_more_busy_cgroups_than_lanes(crowd):
    light = [crowd.add("hog", cgroup=crowd.cgroup(f"l{n}", weight=10)) for n in range(50)]
    heavy = crowd.add("hog", 2, cgroup=crowd.cgroup("heavy", weight=500))
    limited = crowd.add("hog", 2, cgroup=crowd.cgroup("limited", weight=5000, limit=10))
    crowd.settle(0.7)
    limited, heavy, *light = crowd.shares(limited, heavy, *light, seconds=2)
    assert 0.02 < limited < 0.13
    assert 0.7 < heavy / sum(light) < 1.4


def test_impostors_take_nothing_from_another_tenant(crowd, use):
    use("trainer-shared")
    impostors = crowd.add("trainer_main", 20, cgroup=crowd.cgroup("greedy"))
    hogs = crowd.add("hog", 2, cgroup=crowd.cgroup("honest"))
    assert crowd.shares(impostors, hogs) == near(0.5, 0.5)


def test_classes_order_a_tenants_own_share(crowd, use):
    use("trainer-shared")
    crowd.add("trainer_main", 20, cgroup=crowd.cgroup("greedy"))
    honest = crowd.cgroup("honest")
    trainer, hogs = crowd.add("trainer_main", cgroup=honest), crowd.add("hog", 4, cgroup=honest)
    trainer, hogs = crowd.shares(trainer, hogs)
    assert trainer > 0.44
    assert 0.01 < hogs < 0.04


def test_a_tenants_trainer_wakes_promptly_within_its_share(crowd, use):
    use("trainer-shared")
    crowd.add("trainer_main", 20, cgroup=crowd.cgroup("greedy"))
    trainer = crowd.add("trainer_main", work=(2000, 300), cgroup=crowd.cgroup("honest"))
    crowd.shares(seconds=0.5)
    assert trainer.mean_delay_ms() < 0.3


@pytest.mark.parametrize("policy", ["trainer-boost", "trainer-shared"])
def test_a_heavy_cgroup_that_mostly_sleeps_skews_no_other(crowd, use, policy):
    use(policy)
    crowd.add("daemon", work=(3000, 50), cgroup=crowd.cgroup("system", weight=10000))
    name = "trainer_main" if policy == "trainer-shared" else "hog"
    many = crowd.add(name, 6, cgroup=crowd.cgroup("first", weight=10))
    one = crowd.add("hog", cgroup=crowd.cgroup("second", weight=10))
    assert crowd.shares(many, one) == near(0.49, 0.49)


def test_shares_hold_from_the_moment_that_weights_come_first(crowd, use):
    root = crowd.add("hog")
    crowd.settle(1)  # puts the clocks of the two rankings far apart
    tenant = crowd.add("hog", cgroup=crowd.cgroup("tenant"))
    for policy in ("trainer-shared", "trainer-boost"):
        use(policy)
        assert crowd.shares(root, tenant, seconds=0.5) == near(0.5, 0.5)
