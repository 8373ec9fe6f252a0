"""`scxctl why` names the cause in a job that has exactly one."""

import dataclasses
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from pyctl import sched
from pyctl.why import trace
from pyctl.why.service import why
from support import python313
from support.control import MINIMAL, new_cgroup
from support.standins import cudart

pytestmark = pytest.mark.vm(cpus=1, icount=True)
once, slow = pytest.mark.vm(once=True), pytest.mark.slow
CUDART = cudart()


def diagnose(pid, seconds=0.25):
    """Every report must also account for all of each thread's time."""
    began = time.monotonic()
    report = why(pid, seconds)
    assert seconds <= report.seconds <= time.monotonic() - began
    for thread in (thread for rank in report.ranks for thread in rank.threads):
        parts = filter(None, dataclasses.astuple(thread.split))
        assert sum(parts) == pytest.approx(report.seconds, rel=0.01)
    assert not report.dropped
    return report


def causes(report):
    return [finding.cause for finding in report.findings]


@pytest.fixture(params=["default", "trainer-boost"])
def scheduler(request):
    if request.param != "default":
        sched.load(request.param)
    return request.param


@pytest.fixture
def limited(groups):
    """Moves a process into a cgroup that may use a tenth of a CPU."""
    with new_cgroup("limited", "5000 50000") as folder:
        yield lambda pid: (folder / "cgroup.procs").write_text(str(pid))
        for pid in (folder / "cgroup.procs").read_text().split():
            Path("/sys/fs/cgroup/cgroup.procs").write_text(pid)


@pytest.fixture
def slow_disk():
    subprocess.run(["modprobe", "null_blk", "irqmode=2", "completion_nsec=60000000"], check=True)
    return "/dev/nullb0"


def test_contention_names_who_held_the_cpu(start, hogs):
    pid = start("steady", 10, 0)
    hogs(3, "big")
    hogs(1, "small")
    finding = diagnose(pid, 0.4).findings[0]
    assert (finding.cause, finding.share) == ("cpu-contention", pytest.approx(0.8, abs=0.07))
    holders = [(one.comm, one.cgroup, one.share) for one in finding.details["holders"]]
    three_quarters, a_quarter = pytest.approx(0.75, abs=0.1), pytest.approx(0.25, abs=0.1)
    assert holders[:2] == [("big", "/", three_quarters), ("small", "/", a_quarter)]
    assert "scxctl load trainer-boost" in finding.advice


@once
@pytest.mark.parametrize(
    ("job", "rivals", "advice"),
    [
        ("steady", "trainer_main", "already in force"),
        pytest.param("plain", "hog", "name_thread()", marks=slow),
    ],
)
def test_what_is_loaded_is_not_advised(start, hogs, job, rivals, advice):
    pid = start(job, *([10, 0] if job == "steady" else [0]))
    hogs(3, rivals)
    sched.load("trainer-boost")
    finding = diagnose(pid).findings[0]
    assert finding.cause == "cpu-contention"
    assert advice in finding.advice
    assert "load" not in finding.advice.lower()


@once
def test_the_gil(start, scheduler):
    report = diagnose(start("logging_thread"), 0.15)
    assert causes(report) == ["gil"]
    assert report.split.gil > report.seconds / 2
    assert report.findings[0].details["threads"][0]["comm"] == "logger"
    assert "No scheduling policy" in report.findings[0].advice
    assert "DistributedDataParallel" not in report.findings[0].advice


@once
@slow
def test_the_gil_of_an_autograd_thread(start):
    report = diagnose(start("backward_beside_logging"))
    trainer, autograd = report.ranks[0].threads
    assert (report.verdict, autograd.comm) == ("gil", "pt_autograd_0")
    assert autograd.split.gil > 2 * trainer.split.gil


@once
def test_the_pattern_of_data_parallel(start):
    report = diagnose(start("data_parallel"))
    assert report.verdict == "gil"
    assert "DistributedDataParallel" in report.findings[0].advice


def test_a_timer_that_interrupts_a_worker_is_not_input(start):
    report = diagnose(start("sleeping_beside_worker"), 0.1)
    assert report.split.input == 0
    assert report.split.other_sleep > 0.7 * report.seconds


@once
@slow
def test_a_wait_that_times_out_and_repeats_is_input(start):
    report = diagnose(start("rare_batches"), 6.5)
    assert report.verdict == "input"
    assert report.split.input > 3.2  # one whole wait at least; the last has not ended


@pytest.mark.parametrize("crowded", [False, pytest.param(True, marks=[once, slow])])
def test_a_cpu_limit(start, hogs, limited, scheduler, crowded):
    pid = start("steady", 10, 0)
    limited(pid)
    if crowded:
        hogs(1)
    report = diagnose(pid, 0.5)
    assert causes(report) == ["throttled"]
    assert report.split.throttled > 0.7 * report.seconds
    assert report.findings[0].details["cgroup"] == "/limited"


@once
@slow
def test_a_limit_that_is_not_reached_is_no_cause(start, limited):
    pid = start("steady", 0.2, 10)
    limited(pid)
    report = diagnose(pid)
    assert (report.verdict, report.split.throttled) == ("healthy", 0)


@once
@slow
def test_a_limit_under_a_scheduler_that_may_ignore_it_is_unknown(start, limited):
    pid = start("steady")
    limited(pid)
    sched.load(MINIMAL, force=True)
    assert diagnose(pid, 0.1).split.throttled is None


@pytest.mark.parametrize(
    ("call", "on_pin_thread"),
    [("cudaHostAlloc", False), pytest.param("cudaHostRegister", True, marks=[once, slow])],
)
def test_pinning_that_goes_on(start, call, on_pin_thread):
    report = diagnose(start("pinning", CUDART, call, 1e9, on_pin_thread))
    pinned = report.ranks[0].pinned_memory
    assert causes(report) == ["pinned-memory"]
    assert pinned.seconds == pytest.approx(pinned.calls * 0.004, rel=0.1)


@once
@slow
def test_no_return_probe_where_it_could_kill_the_job(start, monkeypatch):
    monkeypatch.setattr(trace, "return_probes_kill", lambda release: True)
    monkeypatch.setattr(trace, "status_of", lambda pid: {"Seccomp": "2"})
    pid = start("pinning", CUDART)
    rank = diagnose(pid, 0.1).ranks[0]
    assert (rank.pinned_memory.trend, rank.pinned_memory.seconds) == ("lasting", None)
    assert "pinning time" in rank.unknown


@once
def test_pinning_that_stops_is_warm_up(start):
    report = diagnose(start("pinning", CUDART, "cudaHostAlloc", 0.7), 1.5)
    assert report.verdict == "healthy"
    assert report.ranks[0].pinned_memory.trend == "warm-up"
    assert "warm-up" in report.ranks[0].notes[0]


@once
@pytest.mark.parametrize(
    ("job", "verdict"), [("logging_thread", "gil"), pytest.param("piped", "input", marks=slow)]
)
def test_python_313_in_a_container(spawn, python313_root, job, verdict):
    pid = spawn(*python313.in_container(job))
    report = diagnose(pid)
    assert os.readlink(f"/proc/{report.pid}/exe") == f"{python313_root}/usr/bin/python3.13"
    assert os.readlink(f"/proc/{report.pid}/ns/pid") != os.readlink("/proc/self/ns/pid")
    assert report.verdict == verdict
    assert 3 < report.steps.p50_ms < 12


@once
def test_the_straggler_under_a_launcher(start):
    report = diagnose(start("launcher", "steady 0.1 4", "piped 4 sleep", "steady 0.1 4"))
    verdicts = [(rank.rank, rank.verdict) for rank in report.ranks]
    assert verdicts == [(0, "healthy"), (1, "input"), (2, "healthy")]
    assert (report.straggler.rank, report.verdict) == (1, "input")


@pytest.mark.vm(kernel="6.1")
def test_a_stock_kernel_with_its_own_libbpf(start, hogs, tmp_path):
    (tmp_path / "libbpf.so.1").symlink_to(min(Path("/usr/lib").glob("*/libbpf.so.1.*")))

    def from_the_shell(pid):
        command = [sys.executable, "-m", "pyctl", "why", str(pid), "--duration=0.2", "--json"]
        environment = os.environ | {"LD_LIBRARY_PATH": str(tmp_path)}
        printed = subprocess.check_output(["chrt", "-f", "1", *command], env=environment)
        os.killpg(pid, 9)
        return json.loads(printed)["findings"][0]

    assert from_the_shell(start("pinning", CUDART))["cause"] == "pinned-memory"
    pid = start("logging_thread")
    assert diagnose(pid, 0.1).verdict == "gil"
    os.killpg(pid, 9)
    pid = start("steady", 10, 0)
    hogs(4)
    finding = diagnose(pid).findings[0]
    assert finding.cause == "cpu-contention"
    assert "kernel with sched_ext" in finding.advice


# These come last, since every job that is forked after them carries torch's libraries.


@once
def test_a_healthy_pytorch_job(start):
    report = diagnose(start("pytorch"))
    assert causes(report) == ["healthy"]
    assert "busy-wait on the GPU" in report.findings[0].advice
    assert 35 < report.steps.per_second < 55


@once
def test_pytorch_workers_that_compute(start, scheduler):
    report = diagnose(start("pytorch", 20, "", 1))
    assert (report.verdict, report.scheduler) == ("input", scheduler)
    assert report.findings[0].details["workers"] == 2
    assert "cheaper" in report.findings[0].advice


@once
@slow
def test_pytorch_workers_that_wait_for_disk(start, slow_disk):
    report = diagnose(start("pytorch", 0, slow_disk, 1), 0.5)
    assert report.verdict == "input"
    assert report.findings[0].details["disk"] > 0.6
    assert "faster storage" in report.findings[0].advice


@once
def test_pytorch_workers_behind_neighbours_are_contention(start, hogs):
    pid = start("pytorch", 10, "", 1)
    os.setpriority(os.PRIO_PROCESS, pid, -20)
    hogs(12)
    time.sleep(0.2)
    report = diagnose(pid, 0.6)
    assert report.split.input > 2 * report.split.cpu_wait
    assert report.verdict == "cpu-contention"
    assert report.findings[0].details["holders"][0].comm == "hog"
