import json
import os
import shlex
import signal
import sys
from pathlib import Path

import pytest

from pyctl import sched
from support.control import MINIMAL, Child, foreign_scheduler, scxctl, sysfs, wait_until

pytestmark = pytest.mark.vm(cpus=1, icount=True, once=True)

ARENA = Path("/sys/fs/cgroup/scxctl-bench")
ROOT_CONTROLLERS = Path("/sys/fs/cgroup/cgroup.subtree_control")
BRIEF = ["--rounds", "1", "--duration", "0.3"]
ATTACH_AND_WAIT = """
import pathlib, signal, sys, pyctl.bpf
with pyctl.bpf.BpfObject(pathlib.Path(sys.argv[1])) as foreign:
    foreign.load()
    foreign.attach_struct_ops("minimal_ops")
    signal.pause()
"""


def bench(words, *more, status=0):
    done = scxctl("bench", "--json", *BRIEF, *words.split(), *more)
    assert done.exit_code == status, done.stderr
    assert not ARENA.exists()
    return {(row["scenario"], row["arm"]): row for row in json.loads(done.stdout)["results"]}


def test_each_arm_schedules_the_job_its_own_way_and_the_old_policy_returns():
    sched.load("fair", ["/jobs"])
    before = sched.snapshot()
    rows = bench("neighbours")
    assert sched.snapshot() == before

    speed = {arm: row["of_limit"] for (_, arm), row in rows.items()}
    assert (speed.pop("limit"), speed.pop("default") < 0.45) == (1, True)
    assert set(speed) == {"nice", "nice-job", "idle", "fifo", "trainer-boost"}
    assert min(speed.values()) > 0.6, speed
    assert rows["neighbours", "limit"]["neighbour_share"] is None
    crowded = rows["neighbours", "default"]
    assert crowded["job_share"] + crowded["neighbour_share"] == pytest.approx(1, abs=0.05)
    assert crowded["p99_ms"] > 2 * rows["neighbours", "limit"]["p99_ms"]


def test_tuning_does_not_leak_into_the_next_round():
    rows = bench("neighbours -b default,nice,fifo -s none --rounds 2")
    assert rows["neighbours", "default"]["spread"] < 0.3


def test_the_simulated_job_takes_the_time_that_its_shape_asks_for():
    rows = bench("no-waits -b limit -s none --set burst-us=500 --set batch-us=2000")
    assert rows["no-waits", "limit"]["steps_per_s"] == pytest.approx(100, rel=0.05)


def test_impostors_get_their_cgroups_half_unless_the_boost_is_confined():
    controllers = ROOT_CONTROLLERS.read_text()
    rows = bench("impostors -b default -s confined:trainer-boost")
    default, confined = rows.values()
    assert default["job_share"] + default["neighbour_share"] == pytest.approx(0.5, abs=0.1)
    assert confined["of_default"] > 2
    assert ROOT_CONTROLLERS.read_text() == controllers


def test_an_object_and_a_command_are_measured_while_they_run():
    command = shlex.join([sys.executable, "-c", ATTACH_AND_WAIT, str(MINIMAL)])
    attaches = int(sysfs("enable_seq"))
    rows = bench(f"switch -b default -s {MINIMAL}", "--command", command)
    _, loaded, commanded = (row["round_trip_us"] for row in rows.values())
    assert commanded == pytest.approx(loaded, rel=0.1)
    assert (int(sysfs("enable_seq")) - attaches, sysfs("state")) == (2, "disabled")


def test_a_scheduler_that_is_ejected_fails_its_own_arm_only():
    ejected = f"scxctl load {MINIMAL}; sleep 1; echo S > /proc/sysrq-trigger; sleep 99"
    rows = bench("gil -b default --duration 1", "--command", ejected, status=1)
    default, lost = rows.values()
    assert (default["failure"], lost["steps_per_s"]) == (None, None)
    assert "ejected" in lost["failure"]
    assert sched.status().state == "off"


def test_a_command_that_starts_nothing_is_quoted_in_the_error():
    done = scxctl("bench", "switch", "-b", "none", "--command", "echo no such layer; exit 3")
    assert done.exit_code == 1
    assert "attached no scheduler:\nno such layer" in done.stderr


def test_somebody_elses_scheduler_is_left_running():
    with foreign_scheduler():
        done = scxctl("bench", "switch")
        assert (done.exit_code, sysfs("state")) == (1, "enabled")
    assert "another sched_ext scheduler is running" in done.stderr


def interrupted(number):
    child = Child(lambda: scxctl("bench", "neighbours", "-b", "default", "--duration", "60"))
    hogs = ARENA / "tenant/neighbours/cgroup.procs"
    wait_until(lambda: hogs.exists() and len(hogs.read_text().split()) > 4)
    assert "is running a benchmark" in scxctl("bench", "switch").stderr
    os.kill(child.pid, number)
    child.result()


def test_an_interrupted_run_cleans_up_and_restores():
    sched.load(MINIMAL)
    interrupted(signal.SIGTERM)
    assert (ARENA.exists(), sched.status().policy) == (False, MINIMAL.name)


def test_a_killed_run_leaves_no_process_and_the_next_one_tidies():
    interrupted(signal.SIGKILL)
    wait_until(lambda: "populated 0" in (ARENA / "cgroup.events").read_text())
    assert bench("gil -b default -s none")


@pytest.mark.slow
@pytest.mark.vm(timeout=1800)
def test_a_real_ddp_job_is_slowed_by_hogs_and_rescued_by_the_boost():
    rows = bench("ddp -b default")
    assert rows["ddp-crowded", "trainer-boost"]["of_default"] > 1.5
    quiet, crowded = (rows[name, "default"]["steps_per_s"] for name in ("ddp-quiet", "ddp-crowded"))
    assert quiet > 1.5 * crowded
