"""`scxctl run` leaves the command as it would have been."""

import json
import os
import signal
import subprocess
import sys

import pytest

from pyctl.place import launch
from scx_policies.placement import Placement
from support import hosts

RUN = [sys.executable, "-m", "pyctl", "run"]
NO_GPU = {"PATH": os.environ["PATH"], "CUDA_VISIBLE_DEVICES": ""}


def run(*arguments, env=(), **options):
    env = {**NO_GPU, **dict(env)}
    return subprocess.run([*RUN, *arguments], env=env, capture_output=True, timeout=120, **options)


def test_streams_arguments_and_status_pass_through():
    script = 'cat; printf "[%s]" "$@"; echo oops >&2; exit 42'
    done = run("--", "sh", "-c", script, "sh", "--help", "", b"\xff", "--", input=b"\0\xfe")
    assert (done.returncode, done.stdout) == (42, b"\0\xfe[--help][][\xff][--]")
    said, rest = done.stderr.split(b"\n", 1)
    assert said.startswith(b"scxctl: running unbound") and rest == b"oops\n"


def test_the_command_takes_our_pid_and_its_signals():
    command = [*RUN, "sh", "-c", "echo $$; exec sleep 120"]
    with subprocess.Popen(command, env=NO_GPU, stdout=subprocess.PIPE) as process:
        assert int(process.stdout.readline()) == process.pid
        process.terminate()
        assert process.wait() == -signal.SIGTERM


def test_ignored_and_blocked_signals_are_as_inherited():
    def prepare():
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])

    command = ["grep", "^Sig[IB]", "/proc/self/status"]
    direct = subprocess.check_output(command, preexec_fn=prepare)
    assert run(*command, preexec_fn=prepare).stdout == direct


def test_descriptors_are_as_inherited():
    def listing(*prefix):
        shell = ["sh", "-c", 'exec "$@" <&- 2>&- 7</dev/null', "sh"]
        return subprocess.check_output([*shell, *prefix, "ls", "/proc/self/fd"], env=NO_GPU)

    assert listing(*RUN) == listing()


def test_the_environment_gains_only_thread_names():
    expected = {f"{name}={value}" for name, value in NO_GPU.items()}
    assert set(run("env").stdout.decode().splitlines()) == expected | {"NCCL_SET_THREAD_NAME=1"}
    assert b"NCCL_SET_THREAD_NAME=0" in run("env", env={"NCCL_SET_THREAD_NAME": "0"}).stdout


def test_commands_fail_or_start_as_in_a_shell(tmp_path):
    script = tmp_path / "train"
    assert run(script).returncode == 127
    script.write_text("exit 5\n")
    assert run(script).returncode == 126
    script.chmod(0o755)
    assert run(script).returncode == 5


def test_a_bad_topology_file_warns_and_strict_refuses():
    env = {"NCCL_TOPO_FILE": "/no/such.xml"}
    warned = run("echo", "ran", env=env)
    assert warned.stdout == b"ran\n" and b"warning: topology file /no/such.xml" in warned.stderr
    refused = run("--strict", "echo", env={**env, "LOCAL_RANK": "1", "LOCAL_WORLD_SIZE": "2"})
    assert (refused.returncode, refused.stdout) == (1, b"") and b"/no/such.xml" in refused.stderr


def test_a_gpu_that_does_not_exist_is_an_error():
    done = run("--gpu", "abcd:ef:1f.7", "echo", "ran")
    assert (done.returncode, done.stdout) == (2, b"") and b"no PCI device" in done.stderr


def test_a_dry_run_runs_nothing():
    report = json.loads(run("--dry-run", "--json", "echo", "a b").stdout)
    assert (report["cpus"], report["numactl"]) == ([], "echo 'a b'")


@pytest.mark.parametrize(
    ("cpus", "strict", "flags"),
    [
        (range(24, 48), False, "--cpunodebind=1 --preferred=1"),
        (range(24, 36), True, "--physcpubind=24-35 --membind=1"),
    ],
)
def test_the_numactl_line(tmp_path, cpus, strict, flags):
    hosts.Host(tmp_path).add_cpus(nodes=2, cores=24)
    request = launch.Request(["echo", "$(id)"], strict_memory=strict)
    line = launch.numactl_line(request, Placement("", 1, tuple(cpus), 1), tmp_path)
    assert line == f"numactl {flags} -- echo '$(id)'"


def test_a_launcher_is_not_bound_to_one_ranks_node(tmp_path, monkeypatch):
    host = hosts.two_socket_server(tmp_path)
    monkeypatch.setattr(launch, "read_allowance", lambda: host.everything)
    monkeypatch.setattr(os, "environ", {})
    placed = launch.place(launch.Request(["torchrun", "train.py"]), tmp_path)
    assert not placed.cpus and "--no-python" in placed.note
    os.environ["CUDA_VISIBLE_DEVICES"] = "4,5"
    placed = launch.place(launch.Request(["torchrun", "train.py"], split=True), tmp_path)
    assert set(placed.cpus) == host.nodes[1]
