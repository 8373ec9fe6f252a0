"""`scxctl doctor` on this host, and on small real processes."""

import json
import os
import subprocess
import sys

import pytest
from click.testing import CliRunner

from pyctl.cli import scxctl
from pyctl.doctor import activity, cpu, host, numa
from pyctl.doctor.service import diagnose
from pyctl.jobs import find_ranks
from pyctl.place.view import View
from support import hosts
from support.doctored import AS_NOBODY, checks_of, job

BACKWARD = """
def backward():
    for _ in range(50):
        time.sleep(0.0001)
    done.release()
    idle()
done = threading.Semaphore(0)
for gpu in range(4):
    start(f"pt_autograd_{{gpu}}", backward if gpu in {0} else idle)
for gpu in {0}:
    done.acquire()
"""


@pytest.fixture(autouse=True)
def short_watch(monkeypatch):
    monkeypatch.setattr(activity, "_PAUSE_SECONDS", 0.01)


def test_an_ordinary_user_gets_to_the_end_and_is_told_what_is_unknown():
    as_user = AS_NOBODY if os.geteuid() == 0 else []
    with job("import ctypes; ctypes.CDLL(None).prctl(4, 0)") as pid:  # private, like another user's
        command = [*as_user, sys.executable, "-m", "pyctl", "doctor", "--json", "--pid", str(pid)]
        done = subprocess.run(command, capture_output=True, text=True)
    checks = json.loads(done.stdout)["checks"]
    levels = {check["id"]: check["level"] for check in checks}
    assert (done.stderr, done.returncode) == ("", int("fail" in levels.values()))
    assert levels["privileges"] == "warn"
    assert {levels[name] for name in ("nccl-topology", "job-numa-memory")} == {"unknown"}
    assert all(check["fix"] for check in checks if check["level"] != "ok")


def test_a_missing_file_fails_and_is_named():
    done = CliRunner().invoke(scxctl, ["doctor"], env={"NCCL_TOPO_FILE": "/no/\x1b[2J.xml"})
    (line,) = (line for line in done.stdout.splitlines() if "nccl-topology" in line)
    assert done.exit_code == 1 and line.startswith("fail") and "/no/\\x1b[2J.xml" in line


def test_the_jobs_environment_and_folder_count_not_ours(tmp_path, monkeypatch):
    monkeypatch.setenv("NCCL_TOPO_FILE", "/ours.xml")
    (tmp_path / "topo.xml").write_text("\t")
    with job(f"os.chdir({str(tmp_path)!r})", NCCL_TOPO_FILE="topo.xml") as pid:
        found = checks_of(pid)["nccl-topology"]
    assert found.level == "fail" and "topo.xml (set by the environment): line 1" in found.message


def test_a_setting_made_inside_the_process_is_seen():
    code = """
file = os.memfd_create("made")
os.write(file, b"<graphs/>")
os.environ["NCCL_TOPO_FILE"] = f"/proc/self/fd/{file}"
"""
    with job(code, NCCL_TOPO_FILE="/first.xml") as pid:
        message = checks_of(pid)["nccl-topology"].message
    assert "script or a plugin, which overrides /first.xml" in message and "<graphs>" in message


@pytest.mark.parametrize(
    ("code", "level"),
    [("", "warn"), ("scx_policies.name_thread()", "ok"), ("start('pt_autograd_0', idle)", "ok")],
)
def test_whether_a_trainer_is_recognised(code, level):
    with job(code) as pid:
        assert checks_of(pid)["job-trainer"].level == level


@pytest.mark.parametrize(("used", "level"), [([], "unknown"), ([2], "ok"), ([0, 3], "warn")])
def test_only_autograd_threads_that_work_count_as_gpus(used, level):
    with job(BACKWARD.format(used)) as pid:
        assert checks_of(pid)["job-gpus"].level == level


@pytest.mark.parametrize(
    ("busy", "pool", "cause"),
    [(1, "1", None), (3, "1", "3 threads compute at once on 1"), (0, "8", "asks for 8")],
)
def test_more_compute_threads_than_cpus(busy, pool, cause):
    code = f"""
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
for _ in range({busy}):
    start("omp", compute)
"""
    with job(code, OMP_NUM_THREADS=pool) as pid:
        found = checks_of(pid)["job-threads"]
    assert found.level == ("warn" if cause else "ok") and (cause or "1 busy") in found.message


def test_ranks_that_share_cpus_count_together():
    overlapping = {frozenset({0, 1}): 2.0, frozenset({1, 2}): 2.0}
    assert "4 threads" in cpu.check_threads(activity.Activity(overlapping, [])).message


def test_a_launchers_pid_covers_each_rank():
    code = """
for rank in "012":
    ready, told = os.pipe()
    if os.fork() == 0:
        import ctypes; ctypes.CDLL(None).prctl(1, 9)  # end with the launcher
        os.environ["NCCL_TOPO_FILE"] = "/a.xml" if rank == "0" else "/b.xml"
        scx_policies.name_thread()
        os.write(told, b"x")
        idle()
    os.read(ready, 1)
"""
    with job(code) as pid:
        first, second = (check.message for check in diagnose(pid) if check.id == "nccl-topology")
    assert "/a.xml" in first and "likewise" not in first
    assert "/b.xml" in second and second.endswith("likewise for 1 other rank")


def test_a_slurm_jobs_gpu_is_the_one_that_it_has_open(tmp_path, monkeypatch):
    server = hosts.two_socket_server(tmp_path)
    view = View({"CUDA_VISIBLE_DEVICES": "0,1", "LOCAL_RANK": "1"}, root=tmp_path)
    with job() as pid:
        (rank,) = find_ranks(pid)
    assert numa.find_device(rank, view, None).address == server.gpus[1]
    monkeypatch.setattr(View, "open_files", lambda _: ["/dev/nvidia5", "/dev/nvidia6"])
    assert numa.find_device(rank, view, None).address == server.gpus[6]


@pytest.mark.parametrize(("node", "level"), [(1, "ok"), (-1, "warn")])
def test_gpus_need_a_node(tmp_path, node, level):
    assert host.check_gpus(tmp_path).level == "unknown"
    hosts.two_socket_server(tmp_path, nodes=[0] * 7 + [node])
    assert host.check_gpus(tmp_path).level == level
