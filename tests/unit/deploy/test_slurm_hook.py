"""The hook's own logic, with a script in the place of scxctl."""

import subprocess
import time

import pytest

from pyctl.deploy import files, slurm
from scx_policies.errors import UsageError


class Node:
    def __init__(self, folder):
        self.hook, self.jobs, self.calls = folder / "hook", folder / "run/jobs", folder / "calls"
        self.scxctl = folder / "odd $name's" / "scxctl"
        self.behave(f'echo "$*" >>{self.calls}')

    def behave(self, script):
        files.put(self.scxctl, f"#!/bin/sh\n{script}\n", 0o755)

    def run(self, context, job="7", **variables):
        environment = {"SLURM_SCRIPT_CONTEXT": f"{context}_slurmd", "SLURM_JOB_ID": job}
        environment |= {f"SLURM_JOB_{key.upper()}": value for key, value in variables.items()}
        # With pipes, as under Slurm, this also waits for any child that keeps them open.
        done = subprocess.run([self.hook], env=environment, capture_output=True, timeout=30)
        assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")

    def wait_for_call(self, line):
        deadline = time.monotonic() + 30
        while not self.calls.exists() or line not in self.calls.read_text().splitlines():
            assert time.monotonic() < deadline, f"nobody ran `{line}`"
            time.sleep(0.02)


@pytest.fixture
def node(tmp_path, monkeypatch):
    node = Node(tmp_path)
    monkeypatch.setattr(files, "SCXCTL", (str(node.scxctl),))
    monkeypatch.setattr(slurm, "JOBS", node.jobs)
    slurm.install("fair", node.hook)
    return node


@pytest.mark.parametrize(
    "asked",
    [
        {"comment": "scx-boost"},
        {"comment": "run 12, scx-boost; $(exit 1) '\n"},
        {"constraints": "a100&scx-boost"},
    ],
)
def test_a_job_that_asks_is_noted_until_it_ends(node, asked):
    node.run("prolog", **asked)
    assert (node.jobs / "7").exists()
    node.wait_for_call("slurm sync fair --wait-for 7")
    node.run("epilog")
    assert not (node.jobs / "7").exists()
    node.wait_for_call("slurm sync fair")


@pytest.mark.parametrize("comment", ["", "no-scx-boost", "scx-booster", "*"])
def test_other_jobs_cost_nothing(node, comment):
    node.run("prolog", comment=comment)
    node.run("epilog", comment=comment)
    assert not node.jobs.exists() and not node.calls.exists()


def test_only_a_number_names_a_note(node):
    node.run("prolog", job="../7", comment="scx-boost")
    assert not node.jobs.parent.exists()


@pytest.mark.parametrize("fault", ["fails", "crashes", "hangs", "is gone", "cannot take notes"])
def test_the_node_is_never_drained(node, fault):
    hang = f"while [ -e {node.hook} ]; do sleep 0.2; done"
    node.behave({"fails": "exit 1", "crashes": "kill -9 $$", "hangs": hang}.get(fault, ""))
    if fault == "is gone":
        node.scxctl.unlink()
    if fault == "cannot take notes":
        node.jobs.parent.touch()
    try:
        node.run("prolog", comment="scx-boost")
        node.run("epilog")
    finally:
        node.hook.unlink()


def test_a_misspelt_policy_keeps_the_old_hook(node):
    before = node.hook.read_text()
    with pytest.raises(UsageError, match="trainer-boost"):
        slurm.install("trainer-bost", node.hook)
    assert node.hook.read_text() == before
