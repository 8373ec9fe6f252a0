"""Run each test marked `vm` in a guest, and report it as any other."""

import warnings
from collections.abc import Generator
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import pytest

from scx_vm.testing import marker

if TYPE_CHECKING:
    from scx_vm.testing.batch import Pool

_IN_GUEST = Path("/run/scx-vm").is_dir()  # under our worker, or by hand in `scxctl vm shell`
_POOL = pytest.StashKey["Pool"]()


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("vm", "tests in a QEMU guest").addoption
    add("--vm-kernel", action="append", metavar="KERNEL", help="Test on this one. May repeat.")
    add("--vm-jobs", type=int, default=1, metavar="N", help="Guests at once (default: 1).")
    add("--vm-timeout", type=float, default=600, metavar="SECONDS", help="Per test (default: 600).")
    add("--vm-output", type=Path, metavar="FOLDER", help="A folder that guests may write to.")
    add("--vm-mirror", metavar="URL", help="The Debian mirror to fetch kernels from.")
    parser.addini("vm_kernels", "Kernels to test on, without --vm-kernel.", type="args")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", f"vm({', '.join(marker.KEYS)}): run in a QEMU guest")
    if config.getoption("vm_jobs") < 1 or not config.getoption("vm_timeout") > 0:
        raise pytest.UsageError("--vm-jobs and --vm-timeout must be above zero")


@pytest.fixture
def _vm_kernel() -> None:
    """Exists to be parametrized, which makes one test for each kernel."""


@pytest.hookimpl(trylast=True)
def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    try:
        wish = marker.wish_of(metafunc.definition)
    except pytest.UsageError:
        return  # reported below, without a traceback
    if wish and len(wish.kernels) > 1:
        metafunc.fixturenames.append("_vm_kernel")
        metafunc.parametrize("_vm_kernel", wish.kernels, indirect=True)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_collection_modifyitems(items: list[pytest.Item]) -> Generator[None]:
    """The host's tests first, then those of one boot after another, largest boot first."""
    yield
    on_host = [item for item in items if not item.get_closest_marker("vm")]
    items[:] = on_host + [item for boot in _boots(items) for item in boot]


def _boots(items: list[pytest.Item]) -> list[list[pytest.Item]]:
    boots: dict[object, list[pytest.Item]] = {}
    for item in items:
        if (wish := marker.wish_of(item)) and not marker.is_surplus(item, wish):
            key = item if wish.alone else (marker.kernel_of(item, wish), wish.shape)
            boots.setdefault(key, []).append(item)
    return sorted(boots.values(), key=len, reverse=True)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_protocol(item: pytest.Item, nextitem: pytest.Item | None) -> bool | None:
    config = item.config
    if _IN_GUEST or not item.get_closest_marker("vm"):
        return None
    from scx_vm.testing.batch import Pool

    item.session._setupstate.teardown_exact(nextitem)  # what a test on the host left set up
    if hasattr(config, "workerinput"):  # pytest-xdist hands out tests one by one
        config.stash[_POOL] = Pool(config, [[item]])
    elif _POOL not in config.stash:
        config.stash[_POOL] = Pool(config, _boots(item.session.items))
    item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
    _replay(item, config.stash[_POOL])
    item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
    return True


def _replay(item: pytest.Item, pool: "Pool") -> None:
    outcome = pool.outcome_of(item)
    reports = [_report(item.config, data) for data in outcome.reports]
    if outcome.loss:
        reports += _reports_of_loss(item, reports, outcome.loss)
    for warning in outcome.warnings:
        category = type(warning.pop("category"), (UserWarning,), {})
        warnings.showwarning(category(warning.pop("message")), category, **warning)
    for report in reports:
        if outcome.console:
            report.sections.append(("Captured kernel console", outcome.console))
        item.ihook.pytest_runtest_logreport(report=report)


def _report(config: pytest.Config, data: dict[str, Any]) -> pytest.TestReport:
    for key in ("location", "longrepr"):  # JSON made lists of these tuples
        if isinstance(data[key], list):
            data[key] = tuple(data[key])
    report: pytest.TestReport = config.hook.pytest_report_from_serializable(
        config=config, data=data
    )
    return report


def _reports_of_loss(
    item: pytest.Item, reports: list[pytest.TestReport], loss: str
) -> list[pytest.TestReport]:
    """Fail the test itself, unless it had ended and only its teardown was left."""
    keywords: dict[str, Literal[1]] = dict.fromkeys(item.keywords, 1)
    failure = pytest.TestReport(item.nodeid, item.location, keywords, "failed", loss, "call")
    if any(report.when == "call" or not report.passed for report in reports):
        failure.when = "teardown"
        return [failure]
    end = pytest.TestReport(item.nodeid, item.location, keywords, "passed", None, "teardown")
    return [failure, end]


def pytest_sessionfinish(session: pytest.Session) -> None:
    if _POOL in session.config.stash:
        session.config.stash[_POOL].close()
