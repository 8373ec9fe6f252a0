"""Serve the observer's totals to Prometheus."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from pyctl import sched
from pyctl.observe import metrics
from pyctl.observe.jobs import RecentSteps
from pyctl.observe.observer import Observer
from pyctl.observe.window import Window
from scx_policies.errors import ScxError

_UPDATE_SECONDS = 5  # between scrapes too, to follow a new policy and to miss no steps
_STEP_SPAN_SECONDS = 60


class Exporter(Collector):
    def __init__(self, observer: Observer) -> None:
        self._observer = observer
        self._totals = Window()
        self._steps = RecentSteps(_STEP_SPAN_SECONDS)
        self._lock = threading.Lock()  # each scrape has its own thread

    def collect(self) -> list[Metric]:
        with self._lock:
            self._update()
            status = sched.status(details=False)
            return [
                *metrics.class_metrics(self._totals),
                *metrics.scheduler_metrics(
                    status.state, self._totals.regime.scheduler, status.ejections
                ),
                *metrics.job_metrics(self._steps.jobs()),
            ]

    def keep_updating(self) -> None:
        while True:
            time.sleep(_UPDATE_SECONDS)
            with self._lock:
                self._update()

    def freeze(self) -> None:
        """Wait for the scrape under way and admit no other, so that the observer can close."""
        self._lock.acquire()

    def _update(self) -> None:
        totals = self._totals + self._observer.read()
        current = {
            s: usage for s, usage in totals.usage.items() if s.class_ in totals.regime.classes
        }
        self._totals = replace(totals, usage=current)
        self._steps.sample()


@contextmanager
def serving(collector: Collector, host: str, port: int) -> Iterator[int]:
    """Answer scrapes in the background. Yields the port, which the kernel picks if `port` is 0."""
    registry = CollectorRegistry()
    registry.register(collector)
    try:
        server, _ = start_http_server(port, host, registry)
    except (OSError, UnicodeError) as error:
        raise ScxError(
            f"cannot listen on {host} port {port}: {getattr(error, 'strerror', error)}",
            "Choose a free port and an address of this host with --listen.",
        ) from error
    try:
        yield server.server_port
    finally:
        server.shutdown()
        server.server_close()


def export(host: str, port: int, on_ready: Callable[[int], None]) -> None:
    """Serve until interrupted. `on_ready` gets the port."""
    with Observer() as observer:
        exporter = Exporter(observer)
        with serving(exporter, host, port) as bound_port:
            on_ready(bound_port)
            try:
                exporter.keep_updating()
            finally:
                exporter.freeze()
