"""Verifiers differ, so every object must also load on a kernel that CI otherwise leaves out."""

import os

import pytest

import pyctl
from pyctl import compiler
from pyctl.why.service import why
from scx_policies.policy import builtin_names

pytestmark = pytest.mark.vm(kernel="6.16")


def test_no_object_is_left_out_here():
    assert set(compiler.names()) == {"sched", "example", "observe", "why"}


@pytest.mark.parametrize("name", [*builtin_names(), "example"])
def test_a_scheduler_loads(name):
    pyctl.load(compiler.OBJECTS / "example.bpf.o" if name == "example" else name)
    assert pyctl.status().state == "running"


@pytest.mark.parametrize("by", ["class", "thread"])
def test_the_observer_loads(by):
    assert sum(group.count for group in pyctl.latency(0.5, by=by).groups) > 0


def test_the_probes_of_why_load():
    assert why(os.getpid(), 0.5).verdict
