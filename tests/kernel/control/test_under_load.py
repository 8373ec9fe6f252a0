"""Confinement, status's figures and swaps, while threads compete for one CPU."""

import json
import time
from pathlib import Path

import pytest

import pyctl
import scx_policies
from pyctl import sched
from pyctl.bpf import Program
from pyctl.classify import kernel as classifier
from pyctl.sched import pins
from pyctl.sched.urgency import ahead_of_every_class
from support.control import NOBODY, Child, new_cgroup, policy_of, scxctl, spinner, sysfs

pytestmark = pytest.mark.vm(cpus=1, icount=True)


@pytest.fixture(scope="module", autouse=True)
def engine():
    pyctl.load("fair")
    yield
    pyctl.unload()


def shares(*pids):
    def used():
        return [int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) for pid in pids]

    start = used()
    time.sleep(0.15)
    parts = [now - then for now, then in zip(used(), start, strict=True)]
    return [part / sum(parts) for part in parts]


def test_the_boost_is_confined_and_status_counts_it():
    with (
        ahead_of_every_class(),
        new_cgroup("job") as job,
        spinner("trainer_main", job) as inside,
        spinner("trainer_main", uid=NOBODY) as user,
    ):
        assert scxctl("load", "trainer-boost", "--cgroup", "/jo*").exit_code == 0
        assert shares(inside, user)[0] > 0.8
        status = pyctl.status()
        assert status.cgroups == ("/jo*",)
        assert [row.name for row in status.classes] == sched.running_policy().class_names
        critical = status.classes[0]
        assert (critical.threads, critical.cpu_share > 0.8) == (1, True)
        assert critical.cpu_us == pytest.approx(150_000, rel=0.25)

        assert scxctl("load", "trainer-boost", "--uid", "nobody").exit_code == 0
        assert shares(inside, user)[1] > 0.8
        assert (pyctl.status().cgroups, pyctl.status().uids) == ((), (str(NOBODY),))

        pyctl.load("trainer-boost", cgroups=["/nowhere"])
        critical = pyctl.status().classes[0]
        assert critical.threads == 0
        assert critical.cpu_us < 30_000  # counting starts again with each policy


def test_status_counts_preemptions():
    with spinner("hog"), scx_policies.named("napper"):
        sched.load(policy_of("naps", "napper"))
        for _ in range(30):
            time.sleep(0.001)
        napper, rest = pyctl.status().classes

    assert 25 <= napper.preemptions <= 60
    assert rest.preemptions < 5


def test_status_names_the_cgroups_that_are_at_their_limit():
    pyctl.load("fair")
    with (
        new_cgroup("tight", "5000 100000") as tight,
        new_cgroup("roomy", "95000 100000") as roomy,
        spinner("hog", tight),
    ):
        Child(lambda: (roomy / "cgroup.procs").write_text("0") and time.sleep(0.01)).result()
        time.sleep(0.5)

        assert {limit.cgroup for limit in sched.limits()} == {"/tight", "/roomy"}
        [limit] = json.loads(scxctl("status", "--json").stdout)["throttled"]
        assert (limit["cgroup"], limit["cpus"], limit["binding"]) == ("/tight", 0.05, True)
        assert 200_000 < limit["throttled_us"] < 800_000
        assert "/tight" in scxctl("status").stdout


@pytest.mark.vm(once=True, timeout=1200)
def test_200_swaps_never_detach_or_mix_two_policies(tmp_path):
    """The watcher outranks the swapper, so it looks in at any point of a swap."""
    orders = [("watcher", "x", "swapper", "hog", "y"), ("y", "watcher", "x", "swapper", "hog")]
    policies = [policy_of(name, *order) for name, order in zip("ab", orders, strict=True)]
    allowed = [{comm.encode(): index for index, comm in enumerate(order)} for order in orders]
    sched.load(policies[0])
    with sched.engine() as pinned:
        first = pinned.generation
    attachments, done = sysfs("enable_seq"), tmp_path / "done"

    def watch():
        scx_policies.name_thread("watcher")
        generations, faults = set(), []
        with Program.open_pin(pins.FOLDER / "programs" / classifier.SCAN) as scanner:
            while not done.exists():
                faults += {sysfs("state")} - {"enabled"}
                for seen in classifier.scan(scanner):
                    generations.add(seen.generation)
                    if seen.class_ != allowed[(seen.generation - first) % 2].get(seen.comm, 5):
                        faults.append(tuple(seen))
                time.sleep(0.004)
        return len(generations), faults[:5]

    with spinner("hog"), scx_policies.named("swapper"):
        watcher = Child(watch)
        try:
            for turn in range(1, 201):
                assert sched.load(policies[turn % 2]).swapped
        finally:
            done.touch()
        generations, faults = watcher.result()

    assert faults == []
    assert generations > 100
    assert sysfs("enable_seq") == attachments
