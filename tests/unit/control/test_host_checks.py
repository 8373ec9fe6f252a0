"""Each precondition names its cause and its fix."""

import ctypes

import pytest

from pyctl.bpf import host, libbpf
from support.control import scxctl

ALL_CAPABILITIES = "Name:\tx\nCapEff:\t000001ffffffffff\n"


@pytest.fixture
def fit(tmp_path, monkeypatch):
    """A host on which every check passes."""
    (tmp_path / "sched_ext").mkdir()
    (tmp_path / "vmlinux").touch()
    (tmp_path / "status").write_text(ALL_CAPABILITIES)
    (tmp_path / "mounts").write_text("bpf /sys/fs/bpf bpf rw,mode=700 0 0\n")
    paths = {
        "SCHED_EXT": "sched_ext",
        "KERNEL_BTF": "vmlinux",
        "ISOLATED": "isolated",
        "RUN": "run",
    }
    for name, path in {**paths, "PROC_SELF": ""}.items():
        monkeypatch.setattr(host, name, tmp_path / path)
    monkeypatch.setattr(host, "libbpf_version", lambda: (1, 3))
    host.require_scheduling()
    return tmp_path


def refusal():
    result = scxctl("load", "trainer-boost")
    assert result.exit_code == 1
    assert result.stderr.startswith("error: ") and "\nfix: " in result.stderr
    return result.stderr


def test_without_sched_ext_only_load_fails(fit):
    (fit / "sched_ext").rmdir()

    assert "scxctl vm run" in refusal()
    assert scxctl("unload").exit_code == 0
    assert '"state": "off"' in scxctl("status", "--json").stdout


@pytest.mark.parametrize(
    ("file", "text", "expected"),
    [
        ("status", "Name:\tx\nCapEff:\t0000008000000000\n", "CAP_PERFMON"),
        ("mounts", "sysfs /sys sysfs rw 0 0\n", "mount -t bpf"),
        ("mounts", "bpf /sys/fs/bpf bpf rw 0 0\nx /sys/fs/bpf tmpfs rw 0 0\n", "mount -t bpf"),
        ("mounts", "bpf /sys/fs/bpf bpf ro 0 0\n", "remount,rw"),
        ("isolated", "2-3\n", "isolcpus= isolates CPUs (2-3)"),
    ],
)
def test_an_unfit_host(fit, file, text, expected):
    (fit / file).write_text(text)
    assert expected in refusal()


def test_no_btf(fit):
    (fit / "vmlinux").unlink()
    assert "CONFIG_DEBUG_INFO_BTF" in refusal()


def test_an_old_libbpf_may_trace_but_not_schedule(fit, monkeypatch):
    monkeypatch.setattr(host, "libbpf_version", lambda: (1, 1))

    assert "libbpf 1.1 is too old" in refusal()
    host.require_tracing()


def test_a_missing_libbpf(monkeypatch):
    def absent(name, **options):
        raise OSError(f"{name}: cannot open shared object file")

    monkeypatch.setattr(ctypes, "CDLL", absent)
    monkeypatch.setattr(libbpf, "lib", libbpf.lib.__wrapped__)

    assert "apt install libbpf1" in host.check_libbpf().fix


def test_cap_bpf_and_cap_perfmon_are_enough(fit):
    (fit / "status").write_text("Name:\tx\nCapEff:\t000000c000000000\n")
    assert host.check_privileges() is None
