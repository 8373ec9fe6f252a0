"""The pytest plugin, in somebody else's project."""

import os
import subprocess
import sys
from xml.etree import ElementTree

import pytest

CONFTEST = """
import pytest

def pytest_addoption(parser):
    parser.addoption("--flavour")

@pytest.fixture(scope="session")
def earlier():
    return []
"""
TESTS = """
import os, time, warnings, pytest

def in_guest():
    return os.uname().nodename == "scx-vm"

@pytest.mark.vm
def test_passes(request, earlier):
    assert in_guest() and os.getuid() == 0 and request.config.getoption("flavour") == "mint"
    earlier.append(1)
    warnings.warn("said in the guest")

def test_on_the_host():
    assert not in_guest()

@pytest.mark.vm
class TestGuest:
    def test_shares_the_boot(self, earlier):
        assert earlier == [1]

    def test_fails(self):
        print("printed in the guest")
        answer = 41
        assert answer == 42

    def test_skips(self):
        pytest.skip("not today")

    def test_panics(self):
        with open("/proc/sysrq-trigger", "w") as trigger:
            trigger.write("c")

    def test_runs_after_the_panic(self, earlier):
        assert in_guest() and earlier == []

    @pytest.mark.vm(timeout=2)
    def test_hangs(self):
        time.sleep(1000)
"""


def run_pytest(folder, source, *arguments, env=None):
    (folder / "conftest.py").write_text(CONFTEST)
    (folder / "test_theirs.py").write_text(source)
    words = [sys.executable, "-m", "pytest", "--junitxml=results.xml", *arguments]
    return subprocess.run(words, cwd=folder, env=env, capture_output=True, text=True)


def outcomes(folder):
    cases = ElementTree.parse(folder / "results.xml").iter("testcase")
    return {case.get("name"): case[0].tag if len(case) else "passed" for case in cases}


@pytest.fixture(scope="module")
def session(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    done = run_pytest(folder, TESTS, "--vm-kernel=6.18", "--flavour=mint")
    return outcomes(folder), done.stdout


def test_a_lost_guest_fails_only_the_test_that_lost_it(session):
    results, output = session
    assert results == {
        "test_on_the_host": "passed",
        "test_passes": "passed",
        "test_shares_the_boot": "passed",
        "test_fails": "failure",
        "test_skips": "skipped",
        "test_panics": "failure",
        "test_runs_after_the_panic": "passed",
        "test_hangs": "failure",
    }, output


@pytest.mark.parametrize(
    "text",
    [
        ">       assert answer == 42\nE       assert 41 == 42",
        "printed in the guest",
        "UserWarning: said in the guest",
        "the guest crashed (sysrq triggered crash)",
        "Kernel panic - not syncing",
        "the guest timed out after 2 s",
    ],
)
def test_the_report_shows(session, text):
    assert text in session[1]


def test_each_kernel_gets_its_own_test_and_boots_are_kept_together(tmp_path):
    source = """
import pytest
pytestmark = pytest.mark.vm
def test_a(): pass
@pytest.mark.vm(kernel="6.1")
def test_pinned(): pass
def test_b(): pass
@pytest.mark.vm(once=True)
def test_once(): pass
@pytest.mark.parametrize("x", [pytest.param(0, marks=pytest.mark.vm(once=True))])
def test_c(x): pass
"""
    done = run_pytest(tmp_path, source, "--collect-only", "-q", "--vm-kernel", "6.18, 7.3")
    names = [line.partition("::test_")[2] for line in done.stdout.splitlines() if "::" in line]
    assert names == ["a[6.18]", "b[6.18]", "once", "c[0-6.18]", "a[7.3]", "b[7.3]", "pinned"]


def test_without_qemu_guest_tests_fail_and_say_why(tmp_path):
    done = run_pytest(tmp_path, TESTS, env={**os.environ, "PATH": str(tmp_path)})
    results = outcomes(tmp_path)
    assert results.pop("test_on_the_host") == "passed"
    assert set(results.values()) == {"failure"}
    assert "sudo apt-get install qemu-system" in done.stdout


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        ("cpu=2", "only the keywords cpus"),
        ("cpus=3, smt=2", "multiple of 2"),
        ("kernel=6.1", "str"),
    ],
)
def test_a_bad_marker_is_a_usage_error(tmp_path, keys, complaint):
    done = run_pytest(tmp_path, f"import pytest\n@pytest.mark.vm({keys})\ndef test_a(): pass")
    assert done.returncode == pytest.ExitCode.USAGE_ERROR
    assert "test_a: bad vm marker" in done.stderr
    assert complaint in done.stderr


@pytest.mark.slow
def test_an_interpreter_that_dies_fails_only_its_test(tmp_path):
    source = """
import os, pytest
pytestmark = pytest.mark.vm
def test_dies(): os.abort()
def test_lives(): pass
"""
    done = run_pytest(tmp_path, source, "--vm-kernel=6.18")
    assert outcomes(tmp_path) == {"test_dies": "failure", "test_lives": "passed"}
    assert "line 4 in test_dies" in done.stdout
