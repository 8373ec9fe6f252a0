"""What the make targets do about Debian packages, seen through stand-ins for the system's tools."""

import os
import subprocess
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / ".ci/install-packages"
STAND_INS = {
    "dpkg-query": '[ "$3" = present ] && echo installed',
    "apt-get": 'echo "apt-get $*" >&2',
    "sudo": 'echo sudo >&2; exec "$@"',
    "id": 'echo "$USER_ID"',
}


@pytest.fixture
def install(tmp_path):
    for name, body in STAND_INS.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)

    def run(packages, user_id):
        (tmp_path / "list").write_text(packages)
        env = {"PATH": f"{tmp_path}:{os.defpath}", "USER_ID": str(user_id)}
        words = [SCRIPT, tmp_path / "list"]
        return subprocess.check_output(words, env=env, stderr=subprocess.STDOUT, text=True)

    return run


@pytest.mark.parametrize("user_id", [0, 1000])
def test_what_is_missing_is_announced_and_then_installed(install, user_id):
    first, *rest = install("present\nabsent # why\n", user_id).splitlines()
    assert first.startswith("==> Installing Debian packages") and first.endswith(": absent")
    assert rest[-1].endswith("install --no-install-recommends absent")
    assert ("sudo" in rest) == (user_id != 0)


def test_a_machine_that_has_everything_needs_no_sudo(install):
    assert install("present\n", 1000) == ""
