"""Keep one guest test from leaving its scheduler to the next."""

import compileall
import shutil
import sys
import time
from pathlib import Path

import pytest

IN_GUEST = Path("/run/scx-vm").exists()
STATE = Path("/sys/kernel/sched_ext/state")
STORES = [Path("/sys/fs/bpf"), Path("/run/scxctl")]
TAINT_WARN = 1 << 9

# A guest cannot keep bytecode, and compiling is slow there: the host does it for all of them.
sys.dont_write_bytecode = False
pytest.register_assert_rewrite("support")


def pytest_sessionstart(session):
    if not IN_GUEST:
        for package in ("pyctl", "scx_policies", "vm", "tests/support"):
            compileall.compile_dir(session.config.rootpath / package, quiet=2)


def scheduler_runs():
    return STATE.exists() and STATE.read_text().strip() != "disabled"


def stored():
    return {path for store in STORES for path in store.glob("*")}


def kernel_has_warned():
    return bool(int(Path("/proc/sys/kernel/tainted").read_text()) & TAINT_WARN)


@pytest.fixture(autouse=True)
def clean_guest(request):
    """Undo what the test loaded. A scheduler that a wider fixture loaded stays."""
    if not request.node.get_closest_marker("vm"):
        yield
        return
    assert IN_GUEST, "guest tests need the scx_vm plugin: run `make setup`"
    inherited, before, warned = scheduler_runs(), stored(), kernel_has_warned()
    yield
    if not inherited:
        for path in stored() - before:
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        if scheduler_runs():
            Path("/proc/sysrq-trigger").write_text("S")  # the kernel's own way out
        while scheduler_runs():
            time.sleep(0.01)
    if "quiet_kernel" not in request.fixturenames:  # that one reads the log itself
        assert warned or not kernel_has_warned(), "the kernel printed a warning"
