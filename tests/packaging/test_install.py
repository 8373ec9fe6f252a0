"""Install as a user would: into a new virtual environment, far from the checkout, with no clang."""

import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def run(*words, **options):
    done = subprocess.run(
        words, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=1200, **options
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as one commit, so that uncommitted changes are tested too."""
    copy = tmp_path_factory.mktemp("repository")
    listing = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in listing.split("\0"):
        if (ROOT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--no-verify", "-m", "All"]):
        run(*git, *step, cwd=copy)
    return copy


@pytest.fixture(scope="module")
def wheel(repository, tmp_path_factory):
    """Built from the source archive, which must therefore be whole."""
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--outdir", folder, repository)
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="module")
def bare_host(tmp_path_factory):
    """An environment with every system program but the compilers."""
    programs = tmp_path_factory.mktemp("bin")
    found = {path.name: path for folder in ("/bin", "/usr/bin") for path in Path(folder).iterdir()}
    for name, path in found.items():
        if not re.search(r"clang|llvm|gcc|^cc$|^zig", name):
            (programs / name).symlink_to(path)
    dropped = {"VIRTUAL_ENV", "PYTHONPATH", "CLANG", "CC"}
    return {k: v for k, v in os.environ.items() if k not in dropped} | {"PATH": str(programs)}


class User:
    """Works in an empty folder, with a new environment that holds only `requirement`."""

    def __init__(self, home, environment, requirement):
        self.folder, self._bin, self._environment = home / "work", home / "env/bin", environment
        self.folder.mkdir()
        run(sys.executable, "-m", "venv", "--without-pip", home / "env")
        pip = [sys.executable, "-m", "pip", "--python", self._bin / "python"]
        run(*pip, "install", "--no-cache-dir", requirement, env=environment, cwd=self.folder)

    def types(self, program, *words):
        return run(self._bin / program, *words, env=self._environment, cwd=self.folder)


@pytest.fixture(scope="module")
def from_wheel(wheel, bare_host, tmp_path_factory):
    return User(tmp_path_factory.mktemp("user"), bare_host, f"{wheel}[pytest]")


@pytest.fixture(scope="module")
def from_git(repository, bare_host, tmp_path_factory):
    return User(tmp_path_factory.mktemp("user"), bare_host, f"git+file://{repository}")


@pytest.mark.parametrize("installed", ["from_wheel", "from_git"])
def test_the_scheduler_loads(request, installed):
    user = request.getfixturevalue(installed)
    script = "scxctl load trainer-boost && scxctl status && cat /sys/kernel/sched_ext/state"
    output = user.types("scxctl", "vm", "run", "--timeout=10m", "--", "sh", "-c", script)
    assert "trainer-boost" in output
    assert output.endswith("\nenabled\n")


def test_the_wheel_holds_every_object_and_does_not_need_torch(wheel):
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
        metadata = archive.read(next(n for n in names if n.endswith("/METADATA"))).decode()
    objects = {Path(name).stem for name in names if name.endswith(".bpf.o")}
    assert objects == {path.stem for path in ROOT.glob("bpf/*.bpf.c")}
    assert re.findall("Requires-Dist: torch.*", metadata) == [
        "Requires-Dist: torch; extra == 'torch'"
    ]


def test_a_guest_test_of_the_users_own_runs(from_wheel):
    (from_wheel.folder / "test_mine.py").write_text(
        "import pathlib, pytest\n"
        "@pytest.mark.vm\n"
        "def test_sched_ext():\n"
        "    assert pathlib.Path('/sys/kernel/sched_ext/state').read_text() == 'disabled\\n'\n"
    )
    assert "1 passed" in from_wheel.types("pytest")
