"""Choosing, unpacking and caching kernels."""

import json
import os
from pathlib import Path

import pytest
from click.testing import CliRunner

from pyctl.cli import scxctl
from scx_policies.errors import ScxError, UsageError
from scx_vm import find_kernel, host, kernels, store


@pytest.fixture
def cached(install):
    def add(release, **options):
        kernel = find_kernel(install(release, **options) / f"boot/vmlinuz-{release}")
        with host.cache_lock() as scratch:
            store.add(release, kernel, scratch)

    return add


def test_an_image_brings_its_modules_with_dependencies_first(install):
    kernel = find_kernel(install("6.18.1") / "boot/vmlinuz-6.18.1")
    assert (kernel.release, kernel.has_sched_ext) == ("6.18.1", True)
    assert [module.split(b"\0")[0] for module in kernel.boot_modules()] == [b"netfs", b"9p"]


def test_a_package_is_unpacked_once_and_stands_for_no_series(package):
    path = package("6.18.1")
    first = find_kernel(path)
    assert find_kernel(str(path)) == first
    assert len(first.boot_modules()) == 2
    assert store.best("6.18") is None


def test_a_kernel_that_cannot_reach_the_host_is_refused_and_not_kept(package):
    with pytest.raises(ScxError, match="without CONFIG_9P_FS"):
        find_kernel(package("6.18.1-cloud", lacking=["9P_FS"]))
    assert store.names() == []


@pytest.mark.parametrize("inside", ["", kernels.BUILD_FOLDER])
def test_a_build_tree_is_used_in_place(tmp_path, inside):
    tree = tmp_path / inside
    for name in (kernels.TREE_IMAGES[host.arch()], "include/config/kernel.release", "vmlinux"):
        (tree / name).parent.mkdir(parents=True, exist_ok=True)
        (tree / name).write_text("7.3.0-dirty\n")
    kernel = find_kernel(tmp_path)
    assert (kernel.release, kernel.symbols) == ("7.3.0-dirty", tree / "vmlinux")
    assert find_kernel(kernel.image) == kernel


@pytest.mark.parametrize(
    ("name", "complaint"),
    [
        ("absent", "there is no kernel"),
        ("notes.txt", "is not a kernel image"),
        ("broken.deb", "cannot unpack broken.deb"),
        (".", "holds no built kernel"),
    ],
)
def test_what_is_no_kernel_is_named_as_such(tmp_path, name, complaint):
    (tmp_path / "notes.txt").write_text("hello")
    (tmp_path / "broken.deb").write_text("hello")
    with pytest.raises(ScxError, match=complaint):
        find_kernel(str(tmp_path / name))


def test_a_series_selects_its_newest_release_with_sched_ext(cached):
    for release in ("6.18.9", "6.18.15", "6.1.7"):
        cached(release)
    cached("6.18.20", sched_ext=False)
    assert [find_kernel(name).release for name in ("6.18", "6.1")] == ["6.18.15", "6.1.7"]


@pytest.mark.parametrize(
    ("options", "is_used"),
    [({}, True), ({"sched_ext": False}, False), ({"lacking": ["9P_FS"]}, False)],
)
def test_the_hosts_own_kernel_comes_first_if_it_will_do(
    install, cached, monkeypatch, options, is_used
):
    cached("6.18.0-cached")
    own = os.uname().release
    monkeypatch.setattr(kernels, "_BOOT", install(own, **options) / "boot")
    assert find_kernel().release == (own if is_used else "6.18.0-cached")


def test_debians_packages_are_chosen_by_series_flavour_and_completeness():
    def named(release, *kinds):
        return [f"linux-{kind}-{release}-{host.arch()}" for kind in kinds]

    old, split = named("6.18.15+deb13", "image"), named("7.3.4+deb13", "binary", "modules", "base")
    names = old + split + named("6.18.9+deb13", "image") + named("6.18.20+deb13-cloud", "image")
    names += named("7.3.8+deb13", "modules")
    assert kernels.packages_for("6.18", names) == old
    assert kernels.packages_for("7.3", names) == split
    assert kernels.packages_for("6.1", names) == []


def test_a_bad_mirror_names_the_option(tmp_path):
    with pytest.raises(ScxError, match="--mirror"):
        find_kernel("6.18", mirror=f"file:{tmp_path}/absent")


def test_pruning_keeps_what_each_series_selects(cached):
    for release in ("6.18.9", "6.18.15", "7.3.4"):
        cached(release)
    report = json.loads(CliRunner().invoke(scxctl, ["vm", "kernels", "--prune", "--json"]).stdout)
    assert report["removed"] == ["6.18.9"]
    assert [Path(kernel["path"]).name for kernel in report["kernels"]] == ["6.18.15", "7.3.4"]


def test_removing_takes_all_or_nothing(cached):
    cached("7.3.4")
    with pytest.raises(UsageError, match=r"no kernel \.\. is cached"):
        store.remove(["7.3", ".."])
    assert store.remove(["7.3"]) == ["7.3.4"]
    assert store.names() == []
