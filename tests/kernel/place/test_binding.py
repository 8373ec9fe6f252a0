"""Ranks land beside their devices, as the kernel and numactl see it."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from support.doctored import AS_NOBODY

pytestmark = pytest.mark.vm(cpus=8, smt=2, nodes=2, gpus=(1, 0), once=True)

GPUS = ["0000:21:00.0", "0000:29:00.0"]
NODE_OF_RANK = [1, 0]
CPUS = {0: [0, 1, 2, 3], 1: [4, 5, 6, 7]}
RANK = [sys.executable, str(Path(__file__).with_name("rank.py"))]
RUN = ["scxctl", "run", "--gpu", ",".join(GPUS)]


def report_of(folder, rank=0):
    return json.loads((folder / f"{rank}.json").read_text())


def assert_on_node(report, node):
    assert len(report["affinities"]) > 1
    assert all(cpus == CPUS[node] for cpus in report["affinities"])
    assert report["touched"] == report["touched_from_afar"] == [node]
    expected = {"policy": "preferred", "preferred node": str(node), "nodebind": str(node)}
    assert report["numactl"].items() >= expected.items()


@pytest.mark.vm(timeout=1800)
@pytest.mark.parametrize("mode", ["plain", pytest.param("torch", marks=pytest.mark.slow)])
def test_under_torchrun(tmp_path, mode):
    torchrun = ["torchrun", "--nproc-per-node=2", "--local-addr=127.0.0.1", "--no-python"]
    environ = {**os.environ, "GLOO_SOCKET_IFNAME": "lo"}
    subprocess.run([*torchrun, *RUN, "--", *RANK, tmp_path, mode], env=environ, check=True)
    for rank, node in enumerate(NODE_OF_RANK):
        assert_on_node(report_of(tmp_path, rank), node)
        assert report_of(tmp_path, rank)["heap"] == [node]


def test_under_mpirun_which_binds_both_ranks_to_node_0(tmp_path):
    mpirun = ["mpirun", "--allow-run-as-root", "-np", "2"]
    subprocess.run([*mpirun, *RUN, "--", *RANK, tmp_path], check=True)
    for rank, node in enumerate(NODE_OF_RANK):
        assert_on_node(report_of(tmp_path, rank), node)


def test_bind_to_gpu_moves_older_threads_and_can_be_called_again(tmp_path):
    subprocess.run([*RANK, tmp_path, "bind", GPUS[1], GPUS[0]], check=True)
    assert_on_node(report_of(tmp_path), 1)


def test_the_dry_runs_line_binds_as_run_does():
    environ = {**os.environ, "LOCAL_RANK": "1", "LOCAL_WORLD_SIZE": "2"}

    def show(*flags):
        run = ["scxctl", "run", "--gpu", GPUS[0], "--split", "--strict-memory", *flags]
        return subprocess.check_output([*run, "numactl", "--show"], env=environ, text=True)

    shown = show()
    assert "policy: bind" in shown and "physcpubind: 6 7 \n" in shown and "membind: 1 \n" in shown
    line = show("--dry-run").splitlines()[-1]
    assert subprocess.check_output(line, shell=True, text=True) == shown


def test_an_ordinary_user_stays_inside_the_cpuset():
    group = Path("/sys/fs/cgroup/placed")
    (group.parent / "cgroup.subtree_control").write_text("+cpuset")
    group.mkdir()
    try:
        (group / "cpuset.cpus").write_text("2-5")
        (group / "cpuset.mems").write_text("0")
        enter = ["sh", "-c", f'echo 0 > {group}/cgroup.procs && exec "$@"', "sh"]
        shown = subprocess.check_output([*enter, *AS_NOBODY, *RUN, "numactl", "--show"], text=True)
    finally:
        group.rmdir()
    assert "physcpubind: 4 5 \n" in shown and "preferred node: 0\n" in shown
