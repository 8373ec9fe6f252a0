"""Debian's stock kernel has no sched_ext, and its libbpf is old."""

import json
import os
import subprocess
import sys
import sysconfig

import pytest

from pyctl.observe.observer import Observer
from support import observed

pytestmark = pytest.mark.vm(kernel="6.1", cpus=1, icount=True)


def test_agrees_with_schedstat_and_runqlat():
    with Observer("thread") as observer:
        observed.assert_agreement(observer)


def test_latency_works_with_the_systems_own_libbpf():
    stock = f"/usr/lib/{sysconfig.get_config_var('MULTIARCH')}/libbpf.so.1"
    command = [sys.executable, "-m", "pyctl", "latency", "--duration", "0.3", "--json"]
    with observed.process("trainer_main"):
        output = subprocess.check_output(command, env=os.environ | {"LD_PRELOAD": stock})
    report = json.loads(output)
    assert (report["scheduler"], report["dropped"]) == ("default", 0)
    critical = report["groups"][0]
    assert critical["name"] == "critical"
    assert critical["count"] == sum(bucket["count"] for bucket in critical["buckets"]) > 50
    assert 0 < critical["p50_us"] <= critical["p99_us"] <= critical["max_us"] < critical["total_us"]
