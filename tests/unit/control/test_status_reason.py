"""What `status` says of an ejection whose reason the kernel has not given."""

import pytest

from pyctl import sched
from pyctl.bpf import host
from pyctl.sched import state
from scx_policies.errors import ScxError


@pytest.mark.parametrize(
    ("kernel_state", "advice"), [("disabling", "real-time thread"), ("disabled", "dmesg")]
)
def test_a_detach_that_is_stuck_is_named(monkeypatch, tmp_path, kernel_state, advice):
    (tmp_path / "state").write_text(f"{kernel_state}\n")
    monkeypatch.setattr(host, "SCHED_EXT", tmp_path)
    monkeypatch.setattr(state, "check_access", lambda: ScxError("not root", "Use sudo."))
    monkeypatch.setattr(state, "glance", lambda: state.Found("ejected"))
    assert advice in sched.status().reason
