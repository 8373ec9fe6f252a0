"""The harness against a stand-in for QEMU that prints a console and exits."""

import platform
import sys

import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

import scx_vm
from pyctl.cli import scxctl
from scx_policies.errors import ScxError
from scx_vm import host, initramfs, runner
from scx_vm.guest import MarkedStream

INT3 = "Oops: int3: 0000 [#1] SMP\nKernel panic - not syncing: Fatal exception\n"
OTHER = "BUG: kernel NULL pointer dereference\nKernel panic - not syncing: Fatal exception\n"
QEMU = """#!{python}
import os, re, sys
open({starts!r}, "a").write("x")
os.write(int(re.search(r"id=console,fd=(\\d+)", " ".join(sys.argv))[1]), {console!r})
sys.exit({complaint!r})
"""


@pytest.fixture
def boot(tmp_path, monkeypatch):
    """Returns the error that ended the run, and how often QEMU was started."""
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    monkeypatch.setattr(host, "kvm_works", lambda: False)
    monkeypatch.setattr(initramfs, "build", lambda *_: b"")

    def until_it_fails(console, complaint=None, **shape):
        starts, qemu = tmp_path / "starts", tmp_path / f"qemu-system-{platform.machine()}"
        values = {"starts": str(starts), "console": console.encode(), "complaint": complaint}
        qemu.write_text(QEMU.format(python=sys.executable, **values))
        qemu.chmod(0o755)
        with pytest.raises(ScxError) as caught:
            scx_vm.run(["true"], scx_vm.Kernel("6.18", qemu), scx_vm.Shape(**shape), timeout=60)
        return caught.value, len(starts.read_text())

    return until_it_fails


@pytest.mark.parametrize(
    ("console", "parallel", "starts"),
    [(INT3, True, runner.ATTEMPTS), (INT3, False, 1), (OTHER, True, 1)],
)
def test_only_the_emulators_own_fault_is_retried(boot, console, parallel, starts):
    error, started = boot(console, parallel=parallel)
    assert started == starts
    assert error.console == console


def test_qemus_own_complaint_is_passed_on(boot):
    error, _ = boot("", complaint="cannot set up guest memory")
    assert error.cause == "QEMU failed: cannot set up guest memory"


def test_missing_qemu_names_its_package(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    done = CliRunner().invoke(scxctl, ["vm", "run", "true"])
    assert done.exit_code == 1
    assert "is not installed\nfix: Install it: sudo apt-get install qemu-system-" in done.output


@pytest.mark.parametrize(
    "options",
    ["--cpus 0", "--cpus 999", "--cpus 3 --smt 2", "--gpu 1", "--memory lots", "--memory 1M",
     "--icount --parallel", "--cpus 4 --possible-cpus 2", "--timeout -1"],
)  # fmt: skip
def test_an_impossible_guest_is_bad_usage(options):
    assert CliRunner().invoke(scxctl, ["vm", "run", *options.split(), "true"]).exit_code == 2


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(st.sampled_from([b"\xff", b"\xffE", b"EN", b"x", b"007"])), st.integers(1, 9))
def test_output_survives_however_it_is_cut(pieces, size):
    output, stream = b"".join(pieces), MarkedStream(b"\xffEND")
    sent = output + b"\xffEND042"
    received = b"".join(stream.feed(sent[at : at + size]) for at in range(0, len(sent), size))
    assert (received, stream.status) == (output, 42)
