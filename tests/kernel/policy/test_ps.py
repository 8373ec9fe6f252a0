"""`scxctl ps` and whole policies, under the real engine."""

import json
import subprocess
import time
from pathlib import Path

import pytest

from pyctl import sched
from pyctl.bench import programs
from pyctl.classify import service
from support.control import as_nobody, scxctl
from support.policies import wide_policy

pytestmark = pytest.mark.vm(cpus=1, icount=True)

EXAMPLES = Path(__file__).parents[3] / "examples/policies"


def ps(*words):
    result = scxctl("ps", "--json", *words)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def classes(*puppets):
    found = {thread.tid: thread.class_ for thread in service.list_threads().threads}
    return [found[puppet.tid] for puppet in puppets]


def test_ps_gives_class_and_rule_and_filters(stage):
    trainer = stage.start(cgroup="/jobs/1/step_0").name("trainer_main")
    pool, plain = trainer.thread(), stage.start(cgroup="/jobs/2")
    impostor = stage.start().name("trainer_main")
    sched.load("trainer-boost", cgroups=["/jobs/*"])

    listing = ps("--pid", trainer.pid)
    assert (listing["policy"], listing["in_force"]) == ("trainer-boost", True)
    assert listing["threads"][1] == {
        "tid": pool.tid,
        "pid": trainer.pid,
        "comm": "trainer_main",
        "cgroup": "/jobs/1/step_0",
        "class": "trainer",
        "rule": '{ same_process_as = "critical" }',
        "rule_number": 1,
    }
    assert [thread["tid"] for thread in ps("--class", "critical")["threads"]] == [trainer.tid]
    [thread] = ps("--cgroup", "/sys/fs/cgroup/jobs/", "--class", "other")["threads"]
    assert (thread["tid"], thread["rule"]) == (plain.tid, service.NO_RULE)
    assert ps("--pid", impostor.pid)["threads"][0]["rule"] == service.OUTSIDE
    assert '{ same_process_as = "critical" }' in scxctl("ps").stdout
    assert "--policy" in as_nobody(lambda: scxctl("ps").stderr)


@pytest.mark.vm(once=True)
def test_the_examples_load_and_do_what_they_say(stage):
    sched.load(EXAMPLES / "slurm.toml")
    step = "/system.slice/slurmstepd.scope/sKQ3/step_0"
    daemon = stage.start("slurmstepd", f"{step}/slurm")
    job = daemon.spawn("python", f"{step}/user/task_0").uid(1000).name("trainer_main")
    impostor = job.fork().name("slurmstepd")
    login = stage.start(cgroup="/user.slice").name("trainer_main")
    assert classes(daemon, job, impostor, login) == ["node", "critical", "other", "other"]

    sched.load(EXAMPLES / "kubernetes.toml")
    pod = "/kubepods.slice/kubepods-{0}.slice/kubepods-{0}-pod1.slice/cri-containerd-1.scope".format
    job.move(pod("burstable"))
    login.move(pod("besteffort"))
    sidecar = stage.start("gcsfuse", "/kubepods/pod2/c")
    assert classes(job, login, sidecar) == ["critical", "other", "feeder"]

    sched.load(EXAMPLES / "workstation.toml")
    sound, compiler = stage.start("pipewire").thread(), stage.start("make").spawn("sh").spawn("cc1")
    assert classes(sound, login, compiler) == ["desktop", "critical", "builds"]


@pytest.mark.vm(once=True)
def test_a_wide_policy_loads_quickly_and_costs_a_switch_no_more(tmp_path):
    """Times are counts of instructions here, so they do not vary from run to run."""
    took, round_trip = {}, {}
    with programs.built() as folder:
        for rules in (1, 18):
            file = tmp_path / f"{rules}.toml"
            file.write_text(wide_policy(rules))
            began = time.monotonic()
            sched.load(file)
            took[rules] = time.monotonic() - began
            round_trip[rules] = float(subprocess.check_output([folder / "pingpong", "20"]))
            sched.unload()
    print(f"seconds to load: {took}; microseconds per round trip: {round_trip}")
    assert took[18] < took[1] + 1
    assert round_trip[18] < 1.02 * round_trip[1]


@pytest.mark.vm(once=True)
def test_ps_is_right_and_linear_with_2000_threads_in_1000_cgroups(stage):
    sched.load("trainer-boost", cgroups=["/jobs/*0", "/jobs/*5"])
    parent, expected, took = stage.start(), {}, {}
    for job in range(1000):
        main = parent.fork().move(f"/jobs/{job}").name("trainer_main")
        boosted = job % 5 == 0
        expected[main.tid] = (f"/jobs/{job}", "critical" if boosted else "other")
        expected[main.thread().tid] = (f"/jobs/{job}", "trainer" if boosted else "other")
        if len(expected) in (500, 2000):
            began = time.process_time()
            threads = service.list_threads(cgroups=["/jobs"]).threads
            took[len(expected)] = time.process_time() - began
            assert {thread.tid: (thread.cgroup, thread.class_) for thread in threads} == expected
    print(f"seconds for ps: {took}")
    assert took[2000] < 4.4 * took[500]
