"""Reading the cgroup tree."""

from pyctl import cgroups
from support.hosts import Host


def test_the_tightest_limit_above_a_cgroup_applies(tmp_path):
    files = Host(tmp_path)
    for path, limit in {"a": "50000 100000", "a/b": "max 100000", "a/b/c": "4000 1000"}.items():
        files.write(f"{path}/cpu.max", limit)
    tree = cgroups.CgroupTree(tmp_path)
    assert [cgroup.path for cgroup in tree.walk()] == ["/", "/a", "/a/b", "/a/b/c"]
    assert [limit.cpus for limit in tree.limits_over("/a/b/c")] == [4, 0.5]
    assert tree.effective_limit("/a/b/c").path == "/a"
    assert (tree.effective_limit("/gone"), tree.cpu_stat("/gone")) == (None, {})


def test_the_mount_that_shows_the_whole_tree_is_chosen(tmp_path):
    mounts = [
        "1 0 0:1 / /sys/fs/cgroup rw - tmpfs tmpfs rw",
        "2 1 0:2 /job /mnt/a rw - cgroup2 none rw",
        r"3 1 0:2 / /mnt/whole\040tree rw - cgroup2 none rw",
    ]
    Host(tmp_path).write("self/mountinfo", "\n".join(mounts))
    assert str(cgroups.find_tree(tmp_path).mount) == "/mnt/whole tree"
