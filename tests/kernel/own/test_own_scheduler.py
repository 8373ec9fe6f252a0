import os
import time
from pathlib import Path

import pytest

from pyctl import compiler, sched
from pyctl.bpf import BpfObject, Btf
from pyctl.cgroups import require_tree
from support.control import Child, scxctl, sysfs, wait_until
from support.objects import BUILT, compiled

pytestmark = pytest.mark.vm
EXAMPLE = compiled(compiler.EXAMPLE)
EVERY_SHIM = compiled(Path(__file__).with_name("every_shim.bpf.c"))
CARELESS_LINE = "*started = scx_bpf_now();"


def careless_example():
    """The example without its check for a failed lookup."""
    source = BUILT / "careless.bpf.c"
    text = compiler.EXAMPLE.read_text().replace("\tif (started) /*", "\t/*")
    if not source.exists() or source.read_text() != text:
        source.write_text(text)
    return compiled(source)


CARELESS = careless_example()


def cpu_seconds(nice, until):
    os.sched_setaffinity(0, {0})
    os.nice(nice)
    started = time.process_time()
    while time.monotonic() < until:
        pass
    return time.process_time() - started


def test_the_example_shares_a_cpu_by_weight():
    assert scxctl("load", EXAMPLE).exit_code == 0
    assert (sysfs("root/ops"), sched.status().policy) == ("example", "example.bpf.o")
    until = time.monotonic() + 2
    hogs = [Child(lambda nice=nice: cpu_seconds(nice, until)) for nice in (0, 0, 5, 5)]
    heavy, light = (sum(hog.result() for hog in pair) for pair in (hogs[:2], hogs[2:]))
    assert 1.8 < heavy / light < 5  # the weights are as 3 to 1
    assert sched.status().state == "running"


def test_the_verifiers_complaint_names_the_source_line():
    lines = (BUILT / "careless.bpf.c").read_text().split("\n")
    number = [line.strip() for line in lines].index(CARELESS_LINE) + 1
    result = scxctl("load", CARELESS)
    assert result.exit_code == 1
    assert f"careless.bpf.c:{number}: {CARELESS_LINE}" in result.stderr
    assert "map_value_or_null" in result.stderr


def test_every_shim_works_and_enums_have_this_kernels_values():
    tree = require_tree()
    (tree.mount / "cgroup.subtree_control").write_text("+cpu")
    limited = tree.directory("/shims")
    limited.mkdir()
    try:
        (limited / "cpu.max").write_text("12345 100000")
        with BpfObject(EVERY_SHIM) as shims:
            shims.load()
            shims.attach_struct_ops("shims_ops")
            seen = shims.globals
            until = time.monotonic() + 0.3
            for hog in [Child(lambda: cpu_seconds(0, until)) for _ in range(2)]:
                hog.result()
            assert seen.moved and seen.seen_running and sysfs("state") == "enabled"
            assert seen.quota == 12_345_000
            kernel = Btf.kernel().enum("scx_dsq_id_flags") | Btf.kernel().enum("scx_enq_flags")
            for name in ["dsq_global", "dsq_local", "dsq_local_on", "enq_preempt", "enq_head"]:
                assert getattr(seen, name) == kernel[f"SCX_{name.upper()}"]
    finally:
        limited.rmdir()
    wait_until(lambda: sysfs("state") == "disabled")
