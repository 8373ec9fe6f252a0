import pytest

from pyctl.deploy import files, systemd
from pyctl.deploy.watcher import DELAYS_S, MEMORY_S, BackOff
from scx_policies.errors import ScxError
from scx_policies.policy import builtin_names, load_policy, parse_policy


@pytest.mark.parametrize("name", builtin_names())
def test_the_saved_policy_is_the_one_that_was_asked_for(name):
    policy = load_policy(name).confined(["/jobs/*"], ["1000-1999"])
    extending, copied = (systemd.policy_text(policy, source) for source in (name, "mine.toml"))
    assert parse_policy(extending) == parse_policy(copied) == policy
    assert "[[class]]" not in extending


def test_an_odd_interpreter_path_stays_one_word(monkeypatch):
    monkeypatch.setattr(files, "SCXCTL", ("/opt/my 100%/@POLICY@/python", "-m", "pyctl"))
    assert 'ExecStop="/opt/my 100%%/@POLICY@/python" -m pyctl unload\n' in systemd.unit_text()


def test_the_unit_finds_the_libbpf_that_the_installer_found(tmp_path, monkeypatch):
    (tmp_path / "libbpf.so.1").touch()
    monkeypatch.setenv("LD_LIBRARY_PATH", f"/opt/cuda:{tmp_path}")
    assert f'Environment="LD_LIBRARY_PATH={tmp_path}"\n' in systemd.unit_text()


def test_a_path_that_cannot_be_written_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(ScxError, match=r"cannot write .*file/hook"):
        files.put(tmp_path / "file/hook", "")


def test_delays_grow_and_then_end():
    back_off = BackOff()
    assert [back_off.after_ejection(now) for now in range(4)] == [1, 5, 15, None]


def test_rare_ejections_never_add_up():
    back_off = BackOff()
    assert {back_off.after_ejection(day * MEMORY_S) for day in range(10)} == {DELAYS_S[0]}
