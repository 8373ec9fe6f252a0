"""The guest's side: pytest with the host's arguments, running the tests that the host names."""

import json
import os
import sys
import warnings
from collections.abc import Generator
from typing import Any

import pytest


class Worker:
    def __init__(self) -> None:
        # Take the host's streams out of the reach of tests and of their children.
        self._requests = os.fdopen(os.dup(0))
        self._answers = os.fdopen(os.dup(1), "w")
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        self.start = json.loads(self._requests.readline())
        self._items: dict[str, pytest.Item] = {}
        self._collection_errors = ""

    def _send(self, kind: str, content: Any) -> None:
        print(json.dumps([kind, content], default=repr), file=self._answers, flush=True)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, Any, Any]:
        self._config = config
        config.args = self.start["files"]
        # These are the host's business: debuggers, stopping early and pytest-xdist.
        vars(config.option).update(
            usepdb=False, trace=False, maxfail=0, pyargs=False, numprocesses=0, dist="no"
        )
        return (yield)

    @pytest.hookimpl(trylast=True)
    def pytest_configure(self, config: pytest.Config) -> None:
        if loud := config.pluginmanager.unregister(name="terminalreporter"):
            quiet = type(loud)(config, open(os.devnull, "w"))  # noqa: SIM115
            config.pluginmanager.register(quiet, "terminalreporter")

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        self._items[item.nodeid] = item

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            self._collection_errors += f"\n{report.longreprtext}"

    def pytest_internalerror(self, excrepr: object) -> None:
        print(excrepr, file=sys.stderr)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self) -> bool:
        self._send("done", "")
        for request in map(json.loads, self._requests):
            if item := self._items.get(request["test"]):
                following = self._items.get(request["next"])
                item.ihook.pytest_runtest_protocol(item=item, nextitem=following)
                self._send("done", "")
            else:
                hint = "\nIts id must be the same each time that it is collected."
                self._send("done", f"the guest found no such test{self._collection_errors or hint}")
        return True

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        config = self._config
        self._send(
            "report", config.hook.pytest_report_to_serializable(config=config, report=report)
        )

    def pytest_warning_recorded(self, warning_message: warnings.WarningMessage, when: str) -> None:
        if when == "runtest":
            fields = {
                "message": str(warning_message.message),
                "category": warning_message.category.__name__,
                "filename": warning_message.filename,
                "lineno": warning_message.lineno,
            }
            self._send("warning", fields)


if __name__ == "__main__":
    worker = Worker()
    sys.path[:] = worker.start["path"]
    sys.exit(pytest.main(worker.start["arguments"], plugins=[worker]))
