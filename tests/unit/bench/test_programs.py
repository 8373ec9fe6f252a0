import subprocess

import pytest

from pyctl.bench import programs
from scx_policies.errors import ScxError


@pytest.fixture
def no_compiler(monkeypatch):
    monkeypatch.setattr(programs, "_compilers", list)


@pytest.fixture
def none_shipped(monkeypatch, tmp_path):
    monkeypatch.setattr(programs, "shipped_folder", lambda: tmp_path / "absent")


def test_the_installed_programs_need_no_compiler(no_compiler):
    with programs.built() as folder:
        assert float(subprocess.check_output([folder / "pingpong", "1"])) > 0


def test_programs_that_were_not_shipped_are_compiled_for_one_run(none_shipped):
    with programs.built() as folder:
        assert float(subprocess.check_output([folder / "trainsim", "--calibrate"])) > 0
    assert not folder.exists()


def test_with_neither_the_error_says_what_to_install(none_shipped, no_compiler):
    with pytest.raises(ScxError, match=r"no C compiler(.|\n)*\[compiler\]"), programs.built():
        pass
