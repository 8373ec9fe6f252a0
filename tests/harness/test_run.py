"""`scxctl vm run` and `vm shell`, as a user types them. Each test boots a guest of its own."""

import fcntl
import json
import os
import random
import socket
import subprocess
import sys
import termios
import time
import uuid

import pytest

import scx_vm
from support.qemus import qemus_with

VM = [sys.executable, "-m", "pyctl", "vm"]
LIMIT = ["--kernel", "6.18", "--timeout", "10m"]


def vm_run(*words, **options):
    options.setdefault("input", b"")
    return subprocess.run([*VM, "run", *LIMIT, *words], capture_output=True, **options)


def test_streams_status_and_files_pass_between_host_and_guest(tmp_path):
    work = tmp_path / "a folder, with $pecial 'names'"
    work.mkdir()
    (work / "kept").write_text("host")
    data = random.Random(0).randbytes(300_000)
    script = """
        cat
        printf '%s|' "$(id -u)" "$PWD" "$GREETING" "$1" "$(cat /sys/kernel/sched_ext/state)" >&2
        echo guest >kept; echo saved >out/result
        sleep 1000 &
        exit 42
    """
    done = vm_run(
        *["--output", "out", "--", "sh", "-c", script, "sh", "two\nlines `x`"],
        input=data,
        cwd=work,
        env={**os.environ, "GREETING": "it's é"},
    )
    assert done.stderr.decode().endswith(f"0|{work}|it's é|two\nlines `x`|disabled|")
    assert done.stdout == data
    assert done.returncode == 42
    assert (work / "kept").read_text() == "host"
    assert (work / "out/result").read_text() == "saved\n"


def test_the_guest_has_the_shape_asked_for():
    script = """
        cd /sys/devices/system
        getconf _NPROCESSORS_ONLN
        cat cpu/possible cpu/cpu0/topology/thread_siblings_list node/has_cpu node/online
        cat /sys/bus/pci/devices/0000:2[19]:00.0/numa_node
        getent hosts "$(uname -n)" | awk 'NR == 1 { print $1 }'
        grep -o 'greeting=.*' /proc/cmdline
        awk '/MemTotal/ { print int($2 / 1024 / 1024 + 0.5) }' /proc/meminfo
    """
    shape = "--cpus 6 --possible-cpus 8 --smt 2 --nodes 2 --cpuless-nodes 1 --gpu 1 --gpu 0"
    done = vm_run(*shape.split(), "--memory=1G", "--append=greeting=hi", "sh", "-c", script)
    expected = ["6", "0-7", "0-1", "0-1", "0-2", "1", "0", "127.0.0.1", "greeting=hi", "1"]
    assert done.stdout.decode().split() == expected, done.stderr


def test_a_crash_is_reported_with_the_console():
    tag = uuid.uuid4().hex
    done = vm_run(f"--append=tag={tag}", "sh", "-c", "echo c >/proc/sysrq-trigger")
    assert done.returncode == 1
    assert b"error: the guest crashed (sysrq triggered crash)" in done.stderr
    assert b"Kernel Offset" in done.stderr
    assert b"Traceback" not in done.stderr
    assert not qemus_with(tag)


def test_a_time_out_is_reported_and_ends_qemu():
    tag = uuid.uuid4().hex
    done = vm_run(f"--append=tag={tag}", "--timeout=1", "sleep", "1000")
    assert done.returncode == 1
    assert b"error: the guest timed out after 1 s" in done.stderr
    assert not qemus_with(tag)


def wait_for(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def test_gdb_finds_the_guest_stopped_and_qemu_dies_with_scxctl():
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    tag = uuid.uuid4().hex
    words = [*VM, "run", *LIMIT, f"--append=tag={tag}", "--gdb", f"--gdb-port={port}", "true"]
    with subprocess.Popen(words, stdin=subprocess.DEVNULL) as scxctl, socket.socket() as debugger:
        try:
            wait_for(lambda: debugger.connect_ex(("127.0.0.1", port)) == 0)
            debugger.sendall(b"$?#3f")
            assert debugger.recv(5, socket.MSG_WAITALL) == b"+$T05"  # had it run, a stop came first
            assert qemus_with(tag)
        finally:
            scxctl.kill()
    wait_for(lambda: not qemus_with(tag))


def test_the_shell_is_interactive_and_ctrl_c_stays_in_the_guest():
    ours, theirs = os.openpty()
    before = termios.tcgetattr(theirs)
    shell = subprocess.Popen(
        [*VM, "shell", *LIMIT],
        stdin=theirs,
        stdout=theirs,
        env={**os.environ, "SHELL": "/bin/sh", "PS1": "ready> "},
        start_new_session=True,
        preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
    )
    os.set_blocking(ours, False)

    def expect(text):
        seen = bytearray()

        def arrived():
            assert shell.poll() is None, seen
            with open(ours, "rb", buffering=0, closefd=False) as screen:
                seen.extend(screen.read(4096) or b"")
            return text in seen

        wait_for(arrived)

    try:
        expect(b"ready> ")
        os.write(ours, b"sh -c 'echo $((6 * 7)); exec sleep 1000'\n")
        expect(b"42")
        os.write(ours, b"\x03")
        expect(b"ready> ")
        os.write(ours, b"exit 7\n")
        assert shell.wait(300) == 7
        assert termios.tcgetattr(theirs) == before
    finally:
        shell.kill()
        os.close(ours)
        os.close(theirs)


@pytest.mark.slow
def test_the_instruction_clock_repeats():
    program = (
        "import time; t = time.process_time(); sum(range(10**7)); print(time.process_time()-t)"
    )
    shape = scx_vm.Shape(cpus=1, icount=True)
    first, second = (
        json.loads(scx_vm.run([sys.executable, "-c", program], "6.18", shape, timeout=600).stdout)
        for _ in range(2)
    )
    assert first == pytest.approx(second, rel=0.01)
