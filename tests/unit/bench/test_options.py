import json

import pytest
from click.testing import CliRunner

from pyctl.bench.plan import Plan
from pyctl.bench.results import Machine, Report
from pyctl.cli import scxctl
from pyctl.commands import bench


@pytest.fixture
def boots(monkeypatch, tmp_path):
    """What `bench --vm` asks of its guest."""
    calls = []

    def run_in_guest(plan, sources, kernel, guest, mirror):
        calls.append((plan, sources, guest))
        return Report(Machine("6.18", guest.cpus, "icount"), [])

    monkeypatch.setattr(bench, "run_in_guest", run_in_guest)
    monkeypatch.setattr(bench.scx_vm, "find_kernel", lambda name, mirror: None)
    monkeypatch.chdir(tmp_path)
    return calls


def invoke(*words):
    return CliRunner().invoke(scxctl, ["bench", *words])


def test_by_default_our_policy_meets_every_baseline_on_the_instruction_clock(boots):
    report = json.loads(invoke("--vm", "--json").stdout)
    ((plan, sources, guest),) = boots
    assert plan.arms == ["limit", "default", "nice", "nice-job", "idle", "fifo", "trainer-boost"]
    assert plan.scenarios == ["neighbours", "loaders", "gil", "spinning", "input-bound", "switch"]
    assert "trainer_main" in sources["trainer-boost"].policy
    assert (guest.cpus, guest.icount) == (1, True)
    assert (report["format"], report["plan"]["rounds"]) == (1, 3)


def test_a_short_run_is_chosen_with_options(boots):
    words = "--vm gil gil -b default,limit --rounds 1 --duration 500ms --set burst-us=20 --cpus 2"
    assert invoke(*words.split(), "--command", "scx_simple -f").exit_code == 0
    ((plan, sources, guest),) = boots
    arms = ["limit", "default", "command:scx_simple -f"]
    assert plan == Plan(["gil"], arms, 1, 0.5, {"burst_us": 20})
    assert (sources, guest.shape().parallel, guest.icount) == ({}, True, False)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--vm neighbors", "Did you mean neighbours?"),
        ("--vm -b nicer", "there is no baseline 'nicer'"),
        ("--vm -b none -s none", "nothing to measure"),
        ("--vm switch -b fifo -s none", "nothing to measure"),
        ("--vm -s trainer-bost", "trainer-boost"),
        ("--vm -s missing.bpf.o", "cannot read missing.bpf.o"),
        ("--vm -s missing.bpf.c", "missing.bpf.c does not exist"),
        ("--vm -s text.bpf.o", "not a BPF object"),
        ("--vm -s confined:text.bpf.o", "only a policy can be confined"),
        ("--vm -s confined:", "is empty"),
        ("--vm --set workers=0", "workers must be from 1 to 64"),
        ("--vm --set workers=-1", "whole number"),
        ("--vm --set job=1", "there is no setting 'job'"),
        ("--vm --rounds 0", "rounds must number"),
        ("--vm --duration 1ms", "takes from 0.1"),
        ("--vm --cpus 999", "at most"),
        ("--kernel 6.18", "Add --vm"),
    ],
)
def test_a_bad_request_is_refused_before_anything_boots(boots, tmp_path, words, message):
    (tmp_path / "text.bpf.o").write_text("not ELF")
    result = invoke(*words.split())
    assert (result.exit_code, boots) == (2, [])
    assert message in result.stderr


def test_a_host_without_sched_ext_is_pointed_to_a_guest(monkeypatch, tmp_path):
    monkeypatch.setattr("pyctl.bpf.host.SCHED_EXT", tmp_path / "absent")
    result = invoke()
    assert result.exit_code == 1
    assert "has no sched_ext" in result.stderr
    assert "scxctl bench --vm" in result.stderr


def test_arms_that_mean_nothing_in_a_scenario_are_left_out():
    plan = Plan(["all"], ["limit", "default", "idle", "fair"])
    assert plan.arms_of("gil") == plan.arms
    assert plan.arms_of("loaders") == plan.arms_of("ddp-quiet") == ["limit", "default", "fair"]
    assert plan.arms_of("switch") == ["default", "fair"]
