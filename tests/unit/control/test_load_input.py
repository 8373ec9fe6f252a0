"""What `load` refuses before it looks at the host, and how it reports a verifier's log."""

import pytest

from pyctl import sched
from pyctl.bpf import object_path, verifier
from pyctl.sched import own
from scx_policies.errors import UsageError
from support.control import MINIMAL, MINIMAL_SOURCE, scxctl


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["trainer-bost"], "trainer-boost"),
        ([MINIMAL_SOURCE], "scxctl compile"),
        (["absent.bpf.o"], "No such file"),
        ([MINIMAL, "--cgroup", "/a"], "only a policy can be confined"),
        ([MINIMAL, "--dry-run"], "no rules"),
        (["fair", "--uid", "no such user"], "no such user"),
        (["fair", "--for", "soon"], "10m"),
    ],
)
def test_bad_usage(words, expected):
    result = scxctl("load", *words)
    assert result.exit_code == 2
    assert expected in result.stderr


def test_files_that_are_not_schedulers(tmp_path):
    def refusal(image):
        (tmp_path / "x.bpf.o").write_bytes(image)
        with pytest.raises(UsageError) as raised:
            own.open_object(sched.resolve(tmp_path / "x.bpf.o")[0])
        return raised.value.cause

    assert "not a BPF object" in refusal(b"")
    assert "cannot open" in refusal(MINIMAL.read_bytes()[:500])
    assert "exactly one scheduler" in refusal(object_path("observe").read_bytes())
    assert "limit of 16 MiB" in refusal(bytes(own.MAX_OBJECT_BYTES + 1))


def test_one_cgroup_need_not_be_in_a_list():
    setup, _ = sched.resolve("fair", "/jobs", 1000)
    assert (setup.cgroups, setup.uids) == (("/jobs",), ("1000",))


def test_the_verifiers_complaint_follows_the_last_real_source_line():
    log = """\
0: R1=ctx() R10=fp0
; u64 *count = lookup(); @ mine.bpf.c:16
5: (85) call bpf_map_lookup_elem#1
; *count = 1; @ mine.bpf.c:18
6: (b7) r1 = 1
;  @ mine.bpf.c:0
7: (7b) *(u64 *)(r0 +0) = r1
R0 invalid mem access 'map_value_or_null'
processed 8 insns (limit 1000000)
"""
    assert verifier.summarize(log).split("\n") == [
        "  mine.bpf.c:18: *count = 1;",
        "  R0 invalid mem access 'map_value_or_null'",
    ]


def test_a_newer_verifiers_essay_does_not_bury_its_complaint():
    log = """\
; *count = 1; @ mine.bpf.c:18
7: (7b) *(u64 *)(r0 +0) = r1
R0 invalid mem access 'map_value_or_null'

Verification failed: Some category: Some problem

At:
  Instruction context:
         4 | (18) r1 = 0x0
         5 | (85) call bpf_map_lookup_elem#1
         6 | (b7) r1 = 1

Suggestion:
  Check the pointer
  before using it.

processed 8 insns (limit 1000000)
"""
    assert verifier.summarize(log).split("\n") == [
        "  mine.bpf.c:18: *count = 1;",
        "  R0 invalid mem access 'map_value_or_null'",
        "  Check the pointer before using it.",
    ]
