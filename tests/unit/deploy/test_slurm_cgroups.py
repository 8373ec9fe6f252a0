import pytest

from pyctl.deploy.slurm_cgroups import job_cgroups

SCOPE = "/system.slice/slurmstepd.scope"


def add_process(proc, pid, parent, cgroup, title="python", program="/usr/bin/python", uid=0):
    folder = proc / str(pid)
    (folder / f"task/{pid}").mkdir(parents=True)
    comm = title.partition(":")[0]
    (folder / f"task/{pid}/stat").write_text(f"{pid} ({comm}) S {parent}" + " 0" * 20)
    (folder / "cmdline").write_text(f"{title}\0")
    (folder / "status").write_text(f"Uid:\t{uid}\t0\t0\t0\n")
    (folder / "cgroup").write_text(f"0::{cgroup}\n")
    (folder / "exe").symlink_to(program)


def add_step(proc, daemon, task, title="[42.extern]", program="/usr/sbin/slurmstepd", uid=0):
    add_process(proc, 10, 1, daemon, f"slurmstepd: {title}", program, uid)
    add_process(proc, 11, 10, task, uid=1000)


@pytest.mark.parametrize(
    "job", [f"{SCOPE}/job_42", f"{SCOPE}/sEKNKTV3WPV500", "/hpc.slice/node1_slurmstepd.scope/x"]
)
@pytest.mark.parametrize("title", ["[42.extern]", "[42.0]", "[42.extern stepmgr]"])
def test_the_name_of_the_cgroup_does_not_matter(tmp_path, job, title):
    add_step(tmp_path, f"{job}/step_0/slurm", f"{job}/step_0/user/task_0", title)
    assert job_cgroups(tmp_path) == {42: job}


def test_slurm_may_have_been_upgraded_under_the_job(tmp_path):
    add_step(tmp_path, "/s/j/0/slurm", "/s/j/0/user", program="/usr/sbin/slurmstepd (deleted)")
    assert job_cgroups(tmp_path) == {42: "/s/j"}


@pytest.mark.parametrize(
    ("daemon", "task"),
    [
        ("/system.slice/slurmd.service", "/system.slice/slurmd.service"),
        (f"{SCOPE}/system", f"{SCOPE}/system"),
        (f"{SCOPE}/system", f"{SCOPE}/job_42/step_0/user/task_0"),
        (f"{SCOPE}/job_42/step_0/slurm", f"{SCOPE}/job_42/step_0/slurm"),
        ("/a/b", "/a/c"),
        ("/", "/a"),
    ],
)
def test_a_step_that_is_not_in_place_never_widens_the_boost(tmp_path, daemon, task):
    add_step(tmp_path, daemon, task)
    assert job_cgroups(tmp_path) == {}


@pytest.mark.parametrize("difference", [{"uid": 1000}, {"program": "/usr/bin/su"}])
def test_a_process_that_only_has_the_title_is_ignored(tmp_path, difference):
    add_step(tmp_path, "/s/j/0/slurm", "/s/j/0/user/task_0", **difference)
    assert job_cgroups(tmp_path) == {}
