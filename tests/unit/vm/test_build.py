"""What `scxctl vm build` checks before it spends minutes on compiling."""

import pytest

from scx_policies.errors import ScxError, UsageError
from scx_vm import build


@pytest.fixture
def tree(tmp_path, monkeypatch):
    for name in ("Kconfig", "kernel/sched/ext.c", "include/linux/btf.h", "bin/pahole"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch(0o755)
    (tmp_path / "bin/pahole").write_text("#!/bin/sh\necho v1.24\n")
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    return tmp_path


def test_the_tree_decides_which_pahole_is_new_enough(tree):
    build.check_pahole(tree)
    (tree / "include/linux/btf.h").write_text("#define KF_IMPLICIT_ARGS (1 << 16)\n")
    with pytest.raises(ScxError, match=r"needs pahole 1\.26 or later, and this host has 1\.24"):
        build.build(tree)


def test_a_tree_without_sched_ext_is_refused(tree):
    (tree / "kernel/sched/ext.c").unlink()
    with pytest.raises(UsageError, match="has no sched_ext"):
        build.build(tree)


def test_a_fragment_reads_the_same_as_people_save_it(tmp_path):
    (tmp_path / "saved").write_bytes(b"\xef\xbb\xbfCONFIG_A=y \r\n\r\n  # CONFIG_B is not set\r\n")
    assert build.settings(tmp_path / "saved") == "CONFIG_A=y\n\n# CONFIG_B is not set"


def test_a_line_that_kconfig_would_skip_is_an_error(tmp_path):
    (tmp_path / "typo").write_text("CONFIG_A=y\nLOCKDEP=y\n")
    with pytest.raises(UsageError, match="typo:2"):
        build.settings(tmp_path / "typo")
